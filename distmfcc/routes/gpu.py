"""Sends files to the GPU as they lie on disk, a batch at a time and with no Python for each.

It never fails a clip. Whatever it cannot vouch for it leaves to the CPU's route, so both devices
refuse the same files for the same reasons.
"""

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import runs_within
from distmfcc.audio.encoded import EncodedBatch, slot_sizes, suit_the_gpu
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.routes import feed
from distmfcc.routes.encoders import Encoder
from distmfcc.routes.gpu_batches import GpuBatches
from distmfcc.routes.gpu_sections import take_in_sections
from distmfcc.routes.setting import Setting
from distmfcc.routes.shard import Shard
from distmfcc.sources.clips import Positions
from distmfcc.sources.entries import Access, Blob
from distmfcc.sources.fetch import fetch


class GpuRoute:
    def __init__(self, setting: Setting, engine: GpuEngine, encoder: Encoder) -> None:
        self._setting = setting
        self._batches = GpuBatches(setting, engine, encoder)

    def run(self, shard: Shard, positions: Positions) -> Positions:
        """Returns the files that have entries left. Of those fetched, the shard has the bytes."""
        positions = positions[shard.has_entries_left(positions)]  # after a lack of memory
        is_read, is_fetched = shard.is_read_whole[positions], shard.is_fetched[positions]
        is_tried = ~shard.is_named_lossy[positions]
        is_tried &= shard.files.access[positions] != Access.COMMAND
        large = positions[is_tried & ~is_read].tolist()
        large += self._take_local(shard, positions[is_tried & is_read & ~is_fetched])
        large += self._take_fetched(shard, positions[is_tried & is_fetched])
        take_in_sections(self._batches, shard, large)
        return positions[shard.has_entries_left(positions)]

    def let_go_of_buffers(self) -> None:
        self._batches.let_go_of_buffers()

    def _take_local(self, shard: Shard, positions: Positions) -> list[int]:
        """These three return the files that are too large for a batch."""
        slots, large = slot_sizes(shard.files.sizes[positions]), []
        for run, fits in runs_within((slots, self._setting.capacity.size)):
            shard.check()
            if not fits:  # the batches have shrunk
                large += positions[run].tolist()
                continue
            with shard.clock.timing("read"):
                buffer = self._batches.buffer("files", slots[run].sum())
                files = shard.files.with_only(shard.files.bounds[positions[run]])
                is_whole = np.zeros(len(files), bool)
                with self._setting.reads.reading(shard, is_whole.sum):
                    batch = feed.read_files(buffer, files, self._setting.files_at_a_time, is_whole)
            large += self._take_batch(shard, batch, positions[run])
        return large

    def _take_fetched(self, shard: Shard, positions: Positions) -> list[int]:
        if not len(positions):
            return []
        capacity, large = self._setting.capacity.size, list[int]()
        # Sizes may be estimates.
        room = min(capacity, int(slot_sizes(shard.files.sizes[positions]).sum()) * 9 // 8)
        filled, parts = 0, list[tuple[Positions, NDArray[np.int64]]]()
        buffer = np.empty(0, np.uint8)
        for at, blob in shard.clock.timed("read", fetch(shard.files, positions, shard.check)):
            shard.check()
            slots = slot_sizes(blob.sizes)
            for run, fits in runs_within((slots, capacity)):
                part = Blob(blob.data, blob.starts[run], blob.sizes[run], blob.failure)
                if blob.failure or not fits:
                    shard.keep(at[run], part)
                    large += [] if blob.failure else at[run].tolist()
                    continue
                if filled + slots[run].sum() > room:
                    large += self._take_copied(shard, buffer, parts)
                    filled, parts, room = 0, [], max(room, int(slots[run].sum()))
                with shard.clock.timing("read"):
                    buffer = buffer if parts else self._batches.buffer("files", room)
                    feed.copy_files(buffer[filled:], part)
                filled += int(slots[run].sum())
                parts.append((at[run], part.sizes))
        return large + self._take_copied(shard, buffer, parts)

    def _take_copied(
        self,
        shard: Shard,
        buffer: NDArray[np.uint8],
        parts: list[tuple[Positions, NDArray[np.int64]]],
    ) -> list[int]:
        if not parts:
            return []
        positions, sizes = map(np.concatenate, zip(*parts, strict=True))
        slots = slot_sizes(sizes)
        large = self._take_batch(shard, feed.described(buffer, sizes, True), positions)
        left = shard.has_entries_left(positions)
        shard.keep(positions[left], Blob(buffer, (slots.cumsum() - slots)[left], sizes[left]))
        return large

    def _take_batch(self, shard: Shard, batch: EncodedBatch, positions: Positions) -> list[int]:
        files = batch.files
        suitable, samples = suit_the_gpu(files), files["samples"]
        if len(uncounted := np.flatnonzero(suitable & (samples == 0))):
            samples[uncounted] = self._batches.count_samples(shard, batch.select(uncounted))
        samples[~suitable] = 0
        too_large = self._batches.take(shard, batch, shard.open_cuts(positions, files))
        return [*dict.fromkeys(shard.files.files_of(too_large).tolist())]
