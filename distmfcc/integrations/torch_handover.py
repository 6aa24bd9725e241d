"""Takes a batch from a DataLoader's worker to the main process without copying it.

The system takes longer to map and clear new shared memory than we take to fill it, so a worker
keeps a few buffers. One is filled again only when no tensor in either process looks at it.
"""

import math
import os
import threading
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from distmfcc.integrations.items import allocate_here

_MAX_BUFFERS = 16
_HEADER = 16
"""Values before a buffer's features. The first is 1 while the main process has them."""


class _Buffer:
    def __init__(self, values: int) -> None:
        self.memory = torch.empty(_HEADER + values, dtype=torch.float32).share_memory_()
        self.is_away = self.memory.numpy()[:1]
        self.is_away[0] = 0
        self.capacity, self.address = values, self.memory[_HEADER:].data_ptr()
        self._lent: weakref.ref[NDArray[np.float32]] | None = None

    @property
    def is_free(self) -> bool:
        # In this order: it is marked as away before the worker lets go of it.
        return not (self._lent and self._lent() is not None) and not self.is_away[0]

    def lend(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        whole = self.memory.numpy()
        self._lent = weakref.ref(whole)
        return _features_in(whole, shape)


_buffers: list[_Buffer] = []
_lock = threading.Lock()


def _features_in(whole: NDArray[np.float32], shape: tuple[int, ...]) -> NDArray[np.float32]:
    """It and all views and tensors made of it keep `whole` alive."""
    return whole[_HEADER : _HEADER + math.prod(shape)].reshape(shape)


def allocate(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """In a worker, shared memory, unless training holds on to too many batches."""
    values = math.prod(shape)
    if not values or torch.utils.data.get_worker_info() is None:
        return allocate_here(shape)
    with _lock:
        free = [buffer for buffer in _buffers if buffer.is_free]
        for buffer in free:
            if buffer.capacity >= values:
                return buffer.lend(shape)
        if free:
            _buffers.remove(free[0])
        if len(_buffers) == _MAX_BUFFERS:
            return allocate_here(shape)
        _buffers.append(_Buffer(values + values // 8))
        return _buffers[-1].lend(shape)


class _Outgoing(dict[str, Any]):
    """A batch in a worker. It arrives as a plain dict."""


def outgoing(batch: dict[str, Any]) -> dict[str, Any]:
    return batch if torch.utils.data.get_worker_info() is None else _Outgoing(batch)


def _send(batch: _Outgoing) -> tuple[Any, ...]:
    plain, arrays, shared = dict(batch), {}, {}
    for name, value in batch.items():
        if type(value) is not torch.Tensor or not value.is_cpu or value.layout != torch.strided:
            continue
        if buffer := _take_away(value):
            plain[name], shared[name] = None, (buffer.memory, tuple(value.shape))
        elif value.dtype == torch.int64 and value.dim() == 1:
            # As a tensor, each would cost a file in shared memory, and a connection to pass it on.
            plain[name], arrays[name] = None, value.numpy()
    return _receive, (plain, arrays, shared)


def _take_away(tensor: torch.Tensor) -> _Buffer | None:
    if tensor.dtype == torch.float32 and tensor.is_contiguous() and not tensor.requires_grad:
        with _lock:
            for buffer in _buffers:
                if buffer.address == tensor.data_ptr() and not buffer.is_away[0]:
                    buffer.is_away[0] = 1
                    return buffer
    return None


def _receive(
    batch: dict[str, Any],
    arrays: dict[str, NDArray[np.int64]],
    shared: dict[str, tuple[torch.Tensor, tuple[int, ...]]],
) -> dict[str, Any]:
    for name, array in arrays.items():
        batch[name] = torch.from_numpy(array)
    for name, (memory, shape) in shared.items():
        whole = memory.numpy()
        weakref.finalize(whole, _give_back, memory.numpy(), os.getpid()).atexit = False
        batch[name] = torch.from_numpy(_features_in(whole, shape))
    return batch


def _give_back(header: NDArray[np.float32], receiver: int) -> None:
    # A forked child that drops its copy of a batch does not speak for its parent.
    if os.getpid() == receiver:
        header[0] = 0


ForkingPickler.register(_Outgoing, _send)
