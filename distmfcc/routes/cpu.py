"""Decodes files one by one on the CPU. It alone decides that a clip has failed, and why."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from distmfcc.audio.batch import Batch
from distmfcc.audio.decode import Clip
from distmfcc.engines.base import Engine, Want
from distmfcc.errors import ClipError
from distmfcc.routes.long import LongRecording
from distmfcc.routes.pieces import Piece
from distmfcc.routes.shared import Positions, Setting, Shard

# Checking is Python, so it takes turns anyway. Long turns for few threads keep the interpreter in
# one core's cache, and spare most of the hand-overs of the GIL.
_THREADS_CHECKING = 2


@dataclass(frozen=True)
class _Filling:
    """A batch that one thread is filling, and the position of each clip's file."""

    batch: Batch
    positions: list[int] = field(default_factory=list)


class CpuRoute:
    """Each calling thread fills a batch of its own, and hands it to the engine when it is full."""

    def __init__(self, setting: Setting, engine: Engine) -> None:
        self._setting = setting
        self._engine = engine
        self._checking = threading.Semaphore(_THREADS_CHECKING)
        self._per_thread = threading.local()

    def run(self, shard: Shard, positions: Positions) -> None:
        if not hasattr(self._per_thread, "batch"):
            capacity = self._setting.capacity
            self._per_thread.batch = Batch(self._engine.allocate(capacity.size), capacity.work)
        filling, step = _Filling(self._per_thread.batch), self._setting.files_at_a_time
        filling.batch.clear()
        for first in range(0, len(positions), step):
            self._read_group(shard, positions[first : first + step].tolist(), filling)
        self._compute(shard, filling)

    def _read_group(self, shard: Shard, positions: list[int], filling: _Filling) -> None:
        """Takes a few files through each step together."""
        clips: dict[int, Clip] = {}

        def for_each(step: Callable[[int], None]) -> None:
            for position in positions:
                self._setting.check_not_stopping()
                try:
                    if position not in shard.failures:
                        step(position)
                except ClipError as error:
                    shard.failures[position] = str(error)

        def open_clip(at: int) -> None:
            clips[at] = Clip(shard.files.paths[at], self._setting.audio, shard.files.sizes.item(at))

        try:
            with shard.clock.timing("read"):
                for_each(open_clip)
            with shard.clock.timing("decode"), self._checking:
                for_each(lambda at: clips[at].check())
            for_each(lambda at: self._take(shard, clips[at], at, filling))
        finally:
            for clip in clips.values():
                clip.close()

    def _take(self, shard: Shard, clip: Clip, position: int, filling: _Filling) -> None:
        work = clip.channels * self._setting.work_of(clip.samples, clip.rate)
        if not filling.batch.has_room(clip.channels, clip.size, work):
            self._compute(shard, filling)
        if not filling.batch.has_room(clip.channels, clip.size, work):
            self._take_long(shard, clip, position)
            return
        with shard.clock.timing("decode"):
            clip.add_to(filling.batch, work)
        filling.positions.extend([position] * clip.channels)

    def _take_long(self, shard: Shard, clip: Clip, position: int) -> None:
        """One thread at a time decodes the next piece, while others compute the last."""

        def raw_rows(piece: Piece, batch: Batch) -> None:
            clips = recording.clips_of(piece, batch.clips, piece.start)
            with shard.clock.timing("features"):
                rows = self._engine.compute(batch.data, clips, Want.RAW_ROWS).rows
            recording.keep(piece, clips, rows)

        def decoded() -> Iterator[tuple[Piece, Batch]]:
            batches = clip.windows((piece.start, piece.end) for piece in recording.pieces())
            for piece in recording.pieces():
                self._setting.check_not_stopping()
                with shard.clock.timing("decode"):
                    batch = next(batches)
                yield piece, batch

        shape = clip.channels, clip.samples, clip.rate
        width = clip.channels * clip.encoding.dtype.itemsize
        with closing(LongRecording(shard, self._engine, position, *shape, width)) as recording:
            self._setting.helpers.for_each(lambda pair: raw_rows(*pair), decoded())
            recording.finish()

    def _compute(self, shard: Shard, filling: _Filling) -> None:
        if not filling.positions:
            return
        clips, sources = shard.at_all_speeds(filling.batch.clips, np.array(filling.positions))
        with shard.clock.timing("features"):
            features = self._engine.compute(filling.batch.data, clips, Want.ROWS_AND_SUMS)
        shard.store(features, clips, sources)
        filling.batch.clear()
        filling.positions.clear()
