"""Takes files or sections that lie in pinned memory through the GPU, and into the store."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import aligned, runs_within
from distmfcc.audio.encoded import EncodedBatch, clips_per_file, decoded_sizes
from distmfcc.engines.gpu.checksums import ChecksumKernel
from distmfcc.engines.gpu.decoding import Decoded, DecodeKernels
from distmfcc.engines.gpu.lane import Buffers, Lane
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.routes.cuts import by_channel, cut_out, work_of_cuts
from distmfcc.routes.encoders import Encoded, Encoder
from distmfcc.routes.setting import Setting
from distmfcc.routes.shard import Shard
from distmfcc.sources.clips import Positions
from distmfcc.sources.cuts import Cuts


class GpuBatches:
    """Each calling thread reads into, and writes from, pinned buffers of its own."""

    def __init__(self, setting: Setting, engine: GpuEngine, encoder: Encoder) -> None:
        self.setting = setting
        self.engine, self.encoder = engine, encoder
        self._decoder = DecodeKernels(engine.device)
        self._checksums = ChecksumKernel(engine.device)
        self._by_thread: dict[int, Buffers] = {}

    def buffer(self, name: str, size: int | np.int64) -> NDArray[np.uint8]:
        if (buffers := self._by_thread.get(thread := threading.get_ident())) is None:
            buffers = Buffers(self.engine.device.allocate_pinned, self.setting.capacity.size)
            self._by_thread[thread] = buffers
        buffer: NDArray[np.uint8] = buffers.take(name, int(size))
        return buffer

    def let_go_of_buffers(self) -> None:
        """Of all threads. Those in use last as long as they are held."""
        self._by_thread.clear()

    def count_samples(self, shard: Shard, batch: EncodedBatch) -> NDArray[np.int64]:
        with shard.clock.timing("decode"), self.engine.lane() as lane:
            return self._decoder.count_samples(lane, batch)

    def take(self, shard: Shard, batch: EncodedBatch, cuts: Cuts) -> Positions:
        """Returns the entries of those files that are more work than a batch may be."""
        cuts, rows = by_channel(cuts, batch.files)
        firsts = cuts["row"].searchsorted(np.arange(len(rows) + 1))
        work = np.cumulative_sum(work_of_cuts(self.setting, cuts, rows), include_initial=True)
        sizes = clips_per_file(rows["channel"], rows["channels"]) * aligned(decoded_sizes(rows))
        too_large = np.zeros(len(cuts), bool)
        for run, fits in runs_within((sizes + np.diff(work[firsts]), self.setting.capacity.work)):
            shard.check()
            own = slice(firsts[run.start], firsts[run.stop])
            too_large[own] = not fits
            if fits:
                cuts["row"][own] -= run.start
                part = EncodedBatch(batch.data, rows).select(np.arange(run.start, run.stop))
                self._compute(shard, part, cuts[own])
        return cuts["entry"][too_large]

    @contextmanager
    def decoded(self, shard: Shard, batch: EncodedBatch) -> Iterator[tuple[Lane, Decoded]]:
        """The samples never leave the GPU, and last as long as the lane is held."""
        with ExitStack() as stack:
            with shard.clock.timing("decode"):
                lane = stack.enter_context(self.engine.lane())
                decoded = self._decoder.decode(lane, batch)
            with shard.clock.timing("features"):
                yield lane, decoded

    def _compute(self, shard: Shard, batch: EncodedBatch, cuts: Cuts) -> None:
        with self.decoded(shard, batch) as (lane, decoded):
            if not len(decoded.clips):
                return
            channels, entries = cut_out(cuts, batch.files, decoded.clips, decoded.owners)
            clips, sources = shard.at_all_speeds(channels, entries)
            on_gpu, layout = self.engine.launch(lane, decoded.samples, clips)
            stored, ranges = self.encoder.launch(lane, on_gpu, layout, clips)
            rows, grid = self.buffer("rows", len(stored)), shard.writer.array.grid
            lane.stream.download(rows, stored)
            sums = self.engine.sums_of(lane, on_gpu, layout)
            checksums = self._checksums.of_chunks(lane, stored, grid.chunk_bytes)
            ranges = None if ranges is None else ranges.copy()
        shard.decoded_on_gpu[sources] = True
        encoded = Encoded(rows.view(grid.value_type).reshape(-1, grid.dims), sums, ranges)
        shard.store(encoded, clips, sources, checksums)
