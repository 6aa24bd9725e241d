"""Features of arrays that a caller has on a GPU: on its stream, and in its library's memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cupy
import numpy as np

from distmfcc.audio.batch import ALIGNMENT, clip_table
from distmfcc.basics.arrays import Kind
from distmfcc.dsp.moments import Sums
from distmfcc.engines.gpu.card import CardStream, Span
from distmfcc.engines.gpu.lane import Buffers, Lane
from distmfcc.engines.gpu.streams import GpuEngine


@dataclass(frozen=True)
class _Handle:
    """A stream, as the CUDA stream protocol passes one."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


def compute_in_place(
    engine: GpuEngine,
    kind: Kind,
    arrays: Sequence[Any],
    rate: int,
    seeds: Sequence[int],
    with_sums: bool,
) -> tuple[Any, Sums | None]:
    """The values of all rows, in one flat array. Only the sums make the host wait.

    Both libraries reuse freed memory only on the stream that it was taken on, so the buffers in
    between can be dropped while their kernels are still queued.
    """
    assert kind.gpu is not None

    def allocate(size: int) -> Span:
        memory = kind.empty((size,), "uint8")
        return Span(kind.address(memory), size, memory)

    clips, addresses = clip_table(arrays, rate, seeds), np.array(list(map(kind.address, arrays)))
    base = int(addresses.min()) // ALIGNMENT * ALIGNMENT
    clips["offset"] = addresses - base
    with cupy.cuda.Device(kind.gpu):
        stream = cupy.cuda.Stream.from_external(_Handle(kind.stream()))
    # A copy from pageable memory has been read by the time its call returns.
    on_host = Buffers(partial(np.empty, dtype=np.uint8), most_kept=0)
    lane = Lane(CardStream(stream, kind.gpu, sleeps=False), Buffers(allocate, most_kept=0), on_host)
    with lane.stream.active():
        rows, layout = engine.launch(lane, Span(base, 0, arrays), clips)
        sums = engine.sums_of(lane, rows, layout) if with_sums else None
    return kind.as_floats(rows.owner), sums
