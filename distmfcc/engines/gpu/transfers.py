"""Copies between a caller's arrays and a GPU, through a lane's pinned memory.

One core copies at a fifth of the bus's rate, so several share each round.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Clips
from distmfcc.engines.cpu_threads import default_threads, shared_map
from distmfcc.engines.gpu.device import DeviceBytes, HostBytes
from distmfcc.engines.gpu.lane import Lane

_ROUND_BYTES = 16 << 20
_PIECE_BYTES = 1 << 20  # it is still in the cache when it is checked


def upload_clips(
    lane: Lane, arrays: Sequence[NDArray[Any]], clips: Clips, check: Callable[[NDArray[Any]], None]
) -> DeviceBytes:
    """To the offsets in `clips`. `check` sees every sample, a part of a clip at a time."""
    starts, ends = clips["offset"], clips["offset"] + clips["size"]
    target = lane.on_device.take("samples", ends.item(-1))

    def fill(piece: HostBytes, start: int) -> None:
        end = start + len(piece)
        for clip in range(ends.searchsorted(start, "right"), starts.searchsorted(end)):
            array, offset = arrays[clip], starts.item(clip)
            first = max(start, offset)
            part = array[(first - offset) // array.itemsize : (end - offset) // array.itemsize]
            piece[first - start :][: part.nbytes] = part.view(np.uint8)
            check(part)

    for start in range(0, len(target), _ROUND_BYTES):
        part = target[start : start + _ROUND_BYTES]
        if start:
            lane.stream.wait()
        staged = lane.on_host.take("round", len(part))
        _for_pieces(fill, staged, start)
        lane.stream.upload(part, staged)
    return target


def download(lane: Lane, target: HostBytes, source: DeviceBytes) -> None:
    """Waits for the stream."""

    def empty(piece: HostBytes, start: int) -> None:
        target[start : start + len(piece)] = piece

    for start in range(0, max(len(source), 1), _ROUND_BYTES):
        staged = lane.start_fetch(source[start : start + _ROUND_BYTES])
        lane.stream.wait()
        _for_pieces(empty, staged, start)


def _for_pieces(copy: Callable[[HostBytes, int], None], staged: HostBytes, start: int) -> None:
    pieces = range(0, len(staged), _PIECE_BYTES)
    threads = min(default_threads(), len(pieces) // 2) if pieces[3:] else 1
    shared_map(lambda at: copy(staged[at : at + _PIECE_BYTES], start + at), pieces, threads)
