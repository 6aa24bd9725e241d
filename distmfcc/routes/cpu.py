"""Has files decoded on the CPU, and takes their samples through either engine to the store."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice

from distmfcc.basics.retries import Backoff
from distmfcc.engines.base import Want
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.planning.resources import decoders_compute
from distmfcc.processes.forks import Lost
from distmfcc.routes.decoder import Failed, Filled, Long, Lot, Step, Steps
from distmfcc.routes.decoder_child import Compute
from distmfcc.routes.decoder_pool import DecoderPool
from distmfcc.routes.decoder_process import CannotStart, DecoderProcess, cannot_start
from distmfcc.routes.encoders import Encoder
from distmfcc.routes.long import LongRecording
from distmfcc.routes.mishaps import Streak, reason_for_loss
from distmfcc.routes.setting import Setting
from distmfcc.routes.shard import Shard
from distmfcc.sources.clips import Positions
from distmfcc.sources.entries import Access
from distmfcc.sources.fetch import reason_for

_MOST_FALSE_STARTS = 5


class CpuRoute:
    """Each calling thread borrows a decoder's process, and with it a batch."""

    def __init__(self, setting: Setting, encoder: Encoder) -> None:
        self._device = "gpu" if isinstance(encoder.engine, GpuEngine) else "cpu"
        self._setting, self._encoder, self._engine = setting, encoder, encoder.engine
        self.decoders = DecoderPool(setting, encoder.engine.pin)
        self._streak = Streak(setting.allow_failures)

    def run(self, shard: Shard, positions: Positions, is_shared: bool = True) -> None:
        """If it `is_shared`, idle readers help with the pieces of a long recording."""
        entries, backoff = shard.files.entries_of(positions)[0], Backoff(shard.check)
        while True:
            try:
                self._take(shard, entries, is_shared, backoff)
            except CannotStart as error:
                if not backoff.allows_retry(error):
                    raise
            if shard.is_settled[entries].all():
                return
            backoff.wait()

    def _take(self, shard: Shard, entries: Positions, is_shared: bool, backoff: Backoff) -> None:
        """Settles all but those that `backoff` allows another try."""
        waiting, kills, false_starts = [entries], Counter[int](), 0
        while waiting:
            shard.check()
            entries = waiting.pop()
            if not len(entries := entries[~shard.is_settled[entries]]):
                continue
            try:
                with self.decoders.borrowed() as decoder:
                    was_new = decoder.is_new
                    self._follow(decoder, shard, entries, is_shared, backoff)
            except Lost as lost:
                if (at := decoder.pulse.entry) is not None:
                    waiting += self._blame(shard, lost, entries, at, kills)
                    continue
                false_starts += was_new and not shard.is_settled[entries].any()
                if false_starts == _MOST_FALSE_STARTS:
                    raise cannot_start(f"the last of {false_starts} {lost}") from None
                waiting.append(entries)

    def _blame(
        self, shard: Shard, lost: Lost, entries: Positions, at: int, kills: Counter[int]
    ) -> list[Positions]:
        """Returns what is to be decoded again, last first.

        The file fails from that entry on, whatever the batches were. Those before it go alone,
        so that many bad files do not each cost all that work again.
        """
        files, rest = shard.files, entries[at:]
        position = files.files_of(rest[:1]).item()
        if not shard.task.is_retry:
            clip_id = shard.task.ids[rest[0]].decode()
            self._streak.add(lost, clip_id, partial(self._decodes, shard))
        kills[position] += lost.is_from_outside
        if not (lost.is_from_outside and kills[position] == 1):
            reason = reason_for_loss(lost, files.access[position] == Access.COMMAND)
            shard.fail(rest[~shard.is_settled[rest] & (rest < files.bounds[position + 1])], reason)
        return [rest, entries[:at]]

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
        is_shared: bool,
        backoff: Backoff,
    ) -> None:
        with closing(decoder.steps(_lot(shard, entries), shard.clock, shard.check)) as steps:
            for drawn in steps:
                step: Step | None = drawn
                while isinstance(step, Long):
                    at = step.entry
                    step = self._take_long(shard, step, entries.item(at), steps, is_shared)
                    if step is None:
                        self._streak.end(_lot(shard, entries[at:][:1]))
                if isinstance(step, Filled):
                    self._compute(decoder, shard, step, entries[step.entries])
                    self._streak.end(_lot(shard, entries[step.entries[:1]]))
                elif isinstance(step, Failed) and not backoff.allows_retry(step.error):
                    failed = entries[step.entries]
                    position = shard.files.files_of(failed[:1]).item()
                    shard.fail(failed, reason_for(step.error, shard.files, position))

    def _compute(
        self, decoder: DecoderProcess, shard: Shard, batch: Filled, entries: Positions
    ) -> None:
        clips, sources = shard.at_all_speeds(batch.clips, entries)
        if decoders_compute(self._device, self._setting.helpers.threads, shard.cost):
            wanted = Compute(len(batch.data), clips, self._setting.dtype)
            encoded = decoder.compute(wanted, shard.clock, shard.check)
        else:
            with shard.clock.timing("features"):
                encoded = self._encoder.compute(batch.data, clips)
        shard.store(encoded, clips, sources)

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
            LongRecording(shard, self._setting, self._encoder, entry, long.shape)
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
