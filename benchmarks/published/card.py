"""What the experiments ask of CUDA beyond what the engine does. Tests implement it on the host."""

import gc
import statistics
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import cupy
import numpy as np

from distmfcc.engines.gpu.card import Card, Span
from distmfcc.engines.gpu.device import DeviceBytes, Stream

Work = Callable[[], object]

_WARM_UPS = 2


class TimedCard(Card):
    def allocate(self, size: int) -> Span:
        """Memory may come back with the right answers of an earlier variant still in it."""
        span = super().allocate(size)
        self.poison(span)
        return span

    def poison(self, memory: DeviceBytes) -> None:
        """Fills it with NaNs. Nothing that is queued may be using it."""
        cupy.cuda.runtime.memset(memory.address, 0xFF, len(memory))
        cupy.cuda.runtime.deviceSynchronize()

    def follow(self, stream: Stream, earlier: Stream) -> None:
        """What `stream` is given next waits for all that `earlier` has been given so far."""
        if stream is not earlier:
            _inner(stream).wait_event(_inner(earlier).record())

    def graph(self, stream: Stream, queue: Work) -> Work:
        """`queue` as one call. It runs once first, so that its buffers exist."""
        queue()
        stream.wait()
        gc.disable()  # freeing device memory waits for all streams, which a capture forbids
        try:
            return stream.record(queue)
        finally:
            gc.enable()

    def seconds(self, stream: Stream, queue: Work, repeats: int) -> float:
        """The median by events. Runs are queued back to back, which hides their launching."""
        inner, ends = _inner(stream), []
        for _ in range(_WARM_UPS + repeats):
            queue()
            ends.append(inner.record())
        stream.wait()
        spans = pairwise(ends[_WARM_UPS - 1 :])
        return float(statistics.median(cupy.cuda.get_elapsed_time(*each) for each in spans)) / 1e3

    def cufft(self, out: Span, source: Span, points: int, count: int, is_real: bool) -> Work:
        """Like `cublas`, it runs on the stream that is active at each call."""
        cufft = cupy.cuda.cufft
        plan = cufft.Plan1d(points, cufft.CUFFT_R2C if is_real else cufft.CUFFT_C2C, count)
        arrays = _matrix(source, count), _matrix(out, count)
        return lambda: plan.fft(*arrays, cufft.CUFFT_FORWARD)

    def cublas(self, out: Span, left: Span, right: Span, rows: int) -> Work:
        """`cublasSgemm` in its default mode, which does not round to TF32."""
        from cupy.cublas import gemm

        a, product = _matrix(left, rows), _matrix(out, rows)
        b = _matrix(right, a.shape[1])
        return lambda: gemm("N", "N", a, b, out=product)


def _inner(stream: Stream) -> Any:
    with stream.active():
        return cupy.cuda.get_current_stream()


def _matrix(span: Span, rows: int) -> Any:
    pointer = cupy.cuda.MemoryPointer(span.owner, span.address - span.owner.ptr)
    return cupy.ndarray((rows, len(span) // 4 // rows), np.float32, pointer)
