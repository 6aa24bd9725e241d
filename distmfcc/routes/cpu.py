"""Has files decoded on the CPU, and takes their samples through either engine to the store."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from distmfcc.engines.base import Engine, Want
from distmfcc.forks import EXIT_SECONDS, Lost
from distmfcc.routes.decoder import Failed, Filled, Long, Lot, Step, Steps
from distmfcc.routes.decoder_process import DecoderProcess, cannot_start
from distmfcc.routes.long import LongRecording
from distmfcc.routes.mishaps import Streak, reason_for_loss
from distmfcc.routes.setting import Setting
from distmfcc.routes.shared import Shard
from distmfcc.sources.clips import Positions
from distmfcc.sources.entries import Access

_MOST_FALSE_STARTS = 5


class CpuRoute:
    """Each calling thread borrows a decoder's process, and with it a batch."""

    def __init__(self, setting: Setting, engine: Engine) -> None:
        self._setting, self._engine = setting, engine
        self._idle: list[DecoderProcess] = []
        self._streak = Streak()

    def run(self, shard: Shard, positions: Positions, is_shared: bool = True) -> None:
        """If it `is_shared`, idle readers help with the pieces of a long recording."""
        entries = shard.files.entries_of(positions)[0]
        waiting = [entries[~shard.decoded_on_gpu[entries]]]
        kills, false_starts = Counter[int](), 0
        while waiting:
            shard.check()
            if not len(entries := waiting.pop()):
                continue
            is_left = np.ones(len(entries), bool)
            try:
                with self._decoder() as decoder:
                    was_new = decoder.is_new
                    self._follow(decoder, shard, entries, is_left, is_shared)
            except Lost as lost:
                at = decoder.pulse.entry
                is_false_start = at is None and was_new and is_left.all()
                false_starts = false_starts + 1 if is_false_start else 0
                if false_starts == _MOST_FALSE_STARTS:
                    raise cannot_start(f"the last of {false_starts} {lost}") from None
                left = entries[is_left]
                waiting += (
                    [left]
                    if at is None
                    else self._blame(shard, lost, entries.item(at), left, kills)
                )

    def close(self) -> None:
        """Those that are in use are closed by their threads."""
        idle = []
        with suppress(IndexError):
            while True:
                idle.append(self._idle.pop())
                idle[-1].hang_up()
        deadline = time.monotonic() + EXIT_SECONDS
        for decoder in idle:
            decoder.close(max(0.0, deadline - time.monotonic()))

    @contextmanager
    def _decoder(self) -> Iterator[DecoderProcess]:
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = DecoderProcess(self._setting, self._engine.pin)
        try:
            yield decoder
        finally:
            if decoder.is_open:
                self._idle.append(decoder)
            if self._setting.stopping.is_set():
                self.close()

    def _blame(
        self, shard: Shard, lost: Lost, entry: int, left: Positions, kills: Counter[int]
    ) -> list[Positions]:
        """Returns what is to be decoded again, last first.

        The file fails from `entry` on, whatever the batches were. The entries before it go alone,
        so that many bad files do not each cost all that work again.
        """
        files = shard.files
        position = files.files_of(np.array([entry])).item()
        self._streak.add(lost, files.source(position), partial(self._decodes, shard))
        kills[position] += lost.is_from_outside
        if not (lost.is_from_outside and kills[position] == 1):
            is_blamed = (left >= entry) & (left < files.bounds[position + 1])
            reason = reason_for_loss(lost, files.access[position] == Access.COMMAND)
            shard.failures.update(dict.fromkeys(left[is_blamed].tolist(), reason))
            left = left[~is_blamed]
        return [left[left >= entry], left[left < entry]]

    def _decodes(self, shard: Shard, lot: Lot) -> bool:
        decoder = DecoderProcess(self._setting, lambda _: None)
        try:
            with closing(decoder), closing(decoder.steps(lot, shard.clock, shard.check)) as steps:
                return not isinstance(next(steps), Failed)
        except Lost:
            return False

    def _follow(
        self,
        decoder: DecoderProcess,
        shard: Shard,
        entries: Positions,
        is_left: NDArray[np.bool_],
        is_shared: bool,
    ) -> None:
        """Clears `is_left` for each entry once it is stored or has failed."""
        with closing(decoder.steps(_lot(shard, entries), shard.clock, shard.check)) as steps:
            for drawn in steps:
                step: Step | None = drawn
                while isinstance(step, Long):
                    at = step.entry
                    step = self._take_long(shard, step, entries.item(at), steps, is_shared)
                    if step is None:
                        is_left[at] = False
                        self._streak.end(_lot(shard, entries[at:][:1]))
                if isinstance(step, Filled):
                    self._compute(shard, step, entries[step.entries])
                    is_left[step.entries] = False
                    self._streak.end(_lot(shard, entries[step.entries[:1]]))
                elif isinstance(step, Failed):
                    failed = entries[step.entries].tolist()
                    shard.failures.update(dict.fromkeys(failed, step.reason))
                    is_left[step.entries] = False

    def _compute(self, shard: Shard, batch: Filled, entries: Positions) -> None:
        clips, sources = shard.at_all_speeds(batch.clips, entries)
        with shard.clock.timing("features"):
            features = self._engine.compute(batch.data, clips, Want.ROWS_AND_SUMS)
        shard.store(features, clips, sources)

    def _take_long(
        self, shard: Shard, long: Long, entry: int, steps: Steps, is_shared: bool
    ) -> Step | None:
        """Returns the step that broke it off, if one did.

        If it `is_shared`, one thread at a time draws the next piece while others compute the last.
        """
        interruptions: list[Step] = []

        def pieces() -> Iterator[Filled]:
            for step in islice(steps, long.pieces):
                if not isinstance(step, Filled):
                    interruptions.append(step)
                    return
                yield step._replace(data=step.data.copy()) if is_shared else step

        def raw_rows(batch: Filled) -> None:
            assert batch.piece is not None
            clips = recording.clips_of(batch.piece, batch.clips, batch.piece.start)
            with shard.clock.timing("features"):
                rows = self._engine.compute(batch.data, clips, Want.RAW_ROWS).rows
            recording.keep(batch.piece, clips, rows)

        with closing(
            LongRecording(shard, self._setting, self._engine, entry, long.shape)
        ) as recording:
            draw = self._setting.helpers.map if is_shared else map
            deque(draw(raw_rows, pieces()), maxlen=0)
            if interruptions:
                return interruptions[0]
            recording.finish()
        return None


def _lot(shard: Shard, entries: Positions) -> Lot:
    positions = dict.fromkeys(shard.files.files_of(entries).tolist()) if shard.fetched else ()
    kept = enumerate(map(shard.fetched.get, positions))
    fetched = {at: content for at, content in kept if content is not None}
    return Lot(shard.files.with_only(entries), fetched, shard.writer.array.scratch_folder)
