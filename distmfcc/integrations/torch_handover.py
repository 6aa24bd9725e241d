"""Takes a batch from a DataLoader's worker to the main process without copying it.

To make, pass on and map new shared memory takes longer than to fill it, so both processes keep a
worker's few buffers. One is filled again only when no tensor in either process looks at it.
"""

import math
import multiprocessing
import os
import threading
import uuid
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from distmfcc.integrations.items import allocate_here

_MAX_BUFFERS = 16
_HEADER = 16
"""Values before a buffer's features. Three are flags."""
_IS_AWAY = 0
"""The main process has the features, or they are on their way there."""
_IS_KEPT = 1
"""The main process keeps the buffer mapped, so its number is enough to name it."""
_IS_RETIRED = 2
"""A process was forked while it was in view, and may look at it for good."""


class _Buffer:
    def __init__(self, values: int) -> None:
        self.memory = torch.empty(_HEADER + values, dtype=torch.float32).share_memory_()
        self.flags = self.memory.numpy()[:_HEADER]
        self.flags[:] = 0
        self.capacity, self.address = values, self.memory[_HEADER:].data_ptr()
        self._lent: weakref.ref[NDArray[np.float32]] | None = None

    @property
    def is_free(self) -> bool:
        # In this order: it is marked as away before the worker lets go of it.
        return (self._lent is None or self._lent() is None) and not self.flags[_IS_AWAY]

    def lend(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        whole = self.memory.numpy()
        self._lent = weakref.ref(whole)
        return _features_in(whole, shape)


class _Parcel(NamedTuple):
    worker: str
    pid: int
    number: int
    memory: Any
    """None if the main process has it."""
    shape: tuple[int, ...]


class _Pool:
    """A worker's buffers."""

    def __init__(self) -> None:
        self._name, self._lock = uuid.uuid4().hex, threading.Lock()
        self._buffers: dict[int, _Buffer] = {}

    def lend(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        values = math.prod(shape)
        with self._lock:
            free = [number for number, buffer in self._buffers.items() if buffer.is_free]
            for number in free:
                buffer = self._buffers[number]
                if buffer.capacity >= values and not buffer.flags[_IS_RETIRED]:
                    return buffer.lend(shape)
            number = free[0] if free else len(self._buffers)
            if number == _MAX_BUFFERS:  # training holds on to its batches
                return allocate_here(shape)
            self._buffers[number] = _Buffer(values + values // 8)
            return self._buffers[number].lend(shape)

    def send_away(self, tensor: torch.Tensor) -> _Parcel | None:
        """None unless the tensor lies at the start of a buffer."""
        if tensor.dtype != torch.float32 or not tensor.is_contiguous() or tensor.requires_grad:
            return None
        with self._lock:
            for number, buffer in self._buffers.items():
                if buffer.address == tensor.data_ptr() and not buffer.flags[_IS_AWAY]:
                    buffer.flags[_IS_AWAY] = 1
                    memory = None if buffer.flags[_IS_KEPT] else buffer.memory
                    return _Parcel(self._name, os.getpid(), number, memory, tuple(tensor.shape))
        return None


class _Outgoing(dict[str, Any]):
    """A batch in a worker. It arrives as a plain dict."""


_pools: dict[int, _Pool] = {}
"""By process, since a forked one must not use its parent's."""
_kept: dict[str, dict[int, torch.Tensor]] = {}
"""In the main process: each worker's buffers, until its DataLoader lets go of it."""
_in_view: weakref.WeakValueDictionary[int, NDArray[np.float32]] = weakref.WeakValueDictionary()
"""The buffers whose features this process looks at."""


def allocate(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """In a worker, shared memory."""
    if 0 in shape or torch.utils.data.get_worker_info() is None:
        return allocate_here(shape)
    return _own_pool().lend(shape)


def outgoing(batch: dict[str, Any]) -> dict[str, Any]:
    return batch if torch.utils.data.get_worker_info() is None else _Outgoing(batch)


def _own_pool() -> _Pool:
    return _pools.get(os.getpid()) or _pools.setdefault(os.getpid(), _Pool())


def _features_in(whole: NDArray[np.float32], shape: tuple[int, ...]) -> NDArray[np.float32]:
    """It, and all views and tensors made of it, keep `whole` alive."""
    _in_view[id(whole)] = whole
    return whole[_HEADER : _HEADER + math.prod(shape)].reshape(shape)


def _send(batch: _Outgoing) -> tuple[Any, ...]:
    plain, arrays, parcels = dict(batch), {}, {}
    for name, value in batch.items():
        if type(value) is not torch.Tensor or not value.is_cpu or value.layout != torch.strided:
            continue
        if parcel := _own_pool().send_away(value):
            plain[name], parcels[name] = None, parcel
        elif value.dtype == torch.int64 and value.dim() == 1:
            # As a tensor, each would cost a file in shared memory, and a connection to pass it on.
            plain[name], arrays[name] = None, value.numpy()
    return _receive, (plain, arrays, parcels)


def _receive(
    batch: dict[str, Any], arrays: dict[str, NDArray[np.int64]], parcels: dict[str, _Parcel]
) -> dict[str, Any]:
    for name, array in arrays.items():
        batch[name] = torch.from_numpy(array)
    for name, parcel in parcels.items():
        memory = _kept[parcel.worker][parcel.number] if parcel.memory is None else _keep(parcel)
        whole = memory.numpy()
        weakref.finalize(whole, _give_back, memory.numpy(), os.getpid()).atexit = False
        batch[name] = torch.from_numpy(_features_in(whole, parcel.shape))
    return batch


def _keep(parcel: _Parcel) -> torch.Tensor:
    for child in () if parcel.worker in _kept else multiprocessing.active_children():
        if child.pid == parcel.pid:
            _kept[parcel.worker] = {}
            weakref.finalize(child, _kept.pop, parcel.worker).atexit = False
    if parcel.worker in _kept:
        _kept[parcel.worker][parcel.number] = parcel.memory
        parcel.memory[_IS_KEPT] = 1
    return parcel.memory


def _give_back(flags: NDArray[np.float32], receiver: int) -> None:
    # A forked child that drops its copy of a batch does not speak for its parent.
    if os.getpid() == receiver:
        flags[_IS_AWAY] = 0


def _retire_those_in_view() -> None:
    """Their workers make new ones in their places."""
    for reference in _in_view.valuerefs():
        if (whole := reference()) is not None:
            whole[_IS_RETIRED] = 1


ForkingPickler.register(_Outgoing, _send)
os.register_at_fork(before=_retire_those_in_view)
