"""Decodes files one by one on the CPU. It alone decides that a clip has failed, and why."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from distmfcc.audio.batch import Batch
from distmfcc.audio.decode import Clip
from distmfcc.engines.base import Engine
from distmfcc.errors import ClipError
from distmfcc.resources import MIB
from distmfcc.routes.shared import Positions, Setting, Shard

# Checking is Python, so it takes turns anyway. Long turns for few threads keep the interpreter in
# one core's cache, and spare most of the hand-overs of the GIL.
_THREADS_CHECKING = 2


@dataclass(frozen=True)
class _Filling:
    """A batch that one thread is filling, and the position of each of its clips."""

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
            self._per_thread.batch = self._engine.new_batch()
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
        setting = self._setting
        rows = setting.recipe.framing.count(clip.samples)

        def add_to(chosen: _Filling) -> None:
            with shard.clock.timing("decode"):
                clip.add_to(chosen.batch, rows)
            chosen.positions.append(position)

        if not filling.batch.has_room(clip.size, rows):
            self._compute(shard, filling)
        if filling.batch.has_room(clip.size, rows):
            add_to(filling)
            return
        size = setting.long_clip_bytes(clip.size, clip.samples)
        if size > setting.long_clips.total:
            hours = clip.samples / setting.audio.sample_rate / 3600
            raise ClipError(
                f"too long: its {hours:.1f} hours need {size // MIB:,} MiB, and this worker allows "
                f"a clip {setting.long_clips.total // MIB:,} MiB. Split the recording"
            )
        with setting.long_clips.borrow(size):
            setting.check_not_stopping()
            alone = _Filling(Batch.for_one_clip(clip.size, rows))
            add_to(alone)
            self._compute(shard, alone)

    def _compute(self, shard: Shard, filling: _Filling) -> None:
        if not filling.positions:
            return
        with shard.clock.timing("features"):
            rows = self._engine.compute(filling.batch)
        shard.store(rows, filling.batch.clips["samples"], np.array(filling.positions))
        filling.batch.clear()
        filling.positions.clear()
