"""Sends files to the GPU as they lie on disk, a batch at a time and with no Python for each.

It never fails a clip. Whatever it cannot vouch for it leaves to the CPU's route, so both devices
refuse the same files for the same reasons.
"""

import threading
from collections.abc import Iterator
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio import feed, flac_frames
from distmfcc.audio.batch import aligned
from distmfcc.audio.encoded import (
    EncodedBatch,
    decoded_clips,
    decoded_sizes,
    slot_sizes,
    suit_the_gpu,
)
from distmfcc.audio.file import AudioFile
from distmfcc.audio.header import read_header, wanted_channel
from distmfcc.audio.parsing import Codec
from distmfcc.engines.gpu.lane import Buffers
from distmfcc.engines.gpu.streams import FileEngine, GpuEngine
from distmfcc.errors import ClipError
from distmfcc.routes.shared import Positions, Setting, Shard
from distmfcc.sources.clips import Files


class GpuRoute:
    """Each calling thread reads into a pinned buffer of its own."""

    def __init__(self, setting: Setting, engine: GpuEngine) -> None:
        self._setting = setting
        self._engine = FileEngine(engine)
        self._device, self._capacity = engine.device, engine.capacity
        self._wanted = setting.audio.sample_rate, wanted_channel(setting.audio)
        self._per_thread = threading.local()

    def run(self, shard: Shard, positions: Positions) -> Positions:
        """Takes consecutive positions, and returns those that it has declined."""
        if not hasattr(self._per_thread, "buffers"):
            self._per_thread.buffers = Buffers(self._device.allocate_pinned, self._capacity.size)
        slots = slot_sizes(shard.files.sizes[positions])
        for run, fits in _runs((slots, self._capacity.size)):
            self._setting.check_not_stopping()
            if fits:
                with shard.clock.timing("read"):
                    buffer = self._per_thread.buffers.take("files", int(slots[run].sum()))
                    batch = self._read(shard, positions[run], buffer)
                self._take_batch(shard, batch, positions[run])
            else:
                self._take_long_file(shard, positions[run])
        return positions[~shard.decoded_on_gpu[positions]]

    def _read(self, shard: Shard, positions: Positions, buffer: NDArray[np.uint8]) -> EncodedBatch:
        files = shard.files.part(positions[0], positions[-1] + 1)
        return feed.read_files(buffer, files, *self._wanted, self._setting.files_at_a_time)

    def _take_batch(self, shard: Shard, batch: EncodedBatch, positions: Positions) -> None:
        suitable, samples = suit_the_gpu(batch.files), batch.files["samples"]
        if len(uncounted := np.flatnonzero(suitable & (samples == 0))):
            samples[uncounted] = self._engine.count_samples(batch.select(uncounted), shard.clock)
        chosen = np.flatnonzero(suitable & (samples > 0))
        sizes = aligned(decoded_sizes(batch.files)[chosen])
        rows = self._setting.recipe.framing.count(samples[chosen])
        capacity = self._capacity
        for run, fits in _runs((sizes, capacity.decoded_size), (rows, capacity.decoded_rows)):
            self._setting.check_not_stopping()
            part, at = batch.select(chosen[run]), positions[chosen[run]]
            if fits:
                self._compute(shard, part, at)
            elif size := self._long_clip_bytes(len(part.data), part.files):
                with self._setting.long_clips.borrow(size):
                    self._compute(shard, part, at)

    def _take_long_file(self, shard: Shard, position: Positions) -> None:
        """Its header is read first, to learn how much memory to wait for."""
        files = shard.files.part(position[0], position[0] + 1)
        with shard.clock.timing("read"):
            described = self._describe(files)
        slot = int(slot_sizes(files.sizes)[0])
        if described is None or not (size := self._long_clip_bytes(slot, described)):
            return
        with self._setting.long_clips.borrow(size):
            self._setting.check_not_stopping()
            with shard.clock.timing("read"):
                batch = self._read(shard, position, np.empty(slot, np.uint8))
            samples = batch.files["samples"]
            samples[samples == 0] = described["samples"]
            is_unchanged = decoded_clips(batch.files) == decoded_clips(described)
            if (suit_the_gpu(batch.files) & is_unchanged).all():
                self._compute(shard, batch, position)

    def _describe(self, files: Files) -> NDArray[np.void] | None:
        try:
            with closing(AudioFile(files.paths[0])) as file:
                header = read_header(file, *self._wanted)
                if header.codec == Codec.FLAC and not header.samples:
                    header = header._replace(samples=flac_frames.count_samples(file, header))
        except (ClipError, OSError):
            return None
        described = np.array([header], [(name, np.int64) for name in header._fields])
        return described if header.samples and suit_the_gpu(described)[0] else None

    def _long_clip_bytes(self, slot: int, file: NDArray[np.void]) -> int | None:
        """None if that is more than the worker allows."""
        [(_, size, samples, _)] = decoded_clips(file).tolist()
        needed = self._setting.long_clip_bytes(slot + size, samples)
        return needed if needed <= self._setting.long_clips.total else None

    def _compute(self, shard: Shard, batch: EncodedBatch, positions: Positions) -> None:
        rows, is_sound = self._engine.compute(batch, shard.clock)
        shard.decoded_on_gpu[positions] = is_sound
        shard.store(rows, batch.files["samples"][is_sound], positions[is_sound])


def _runs(*limits: tuple[NDArray[np.int64], int]) -> Iterator[tuple[slice, bool]]:
    """Cuts items into the longest runs whose sums keep to each limit.

    An item that passes a limit by itself comes alone, with False.
    """
    sums = [(np.cumulative_sum(weights, include_initial=True), limit) for weights, limit in limits]
    start = 0
    while start < len(limits[0][0]):
        stop = min(int(ends.searchsorted(ends[start] + limit, "right")) for ends, limit in sums) - 1
        yield slice(start, max(stop, start + 1)), stop > start
        start = max(stop, start + 1)
