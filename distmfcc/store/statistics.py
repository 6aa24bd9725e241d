"""A store's mean and variance, and what its reader needs for speaker or global CMVN."""

from collections.abc import Callable, Iterable

import numpy as np

from distmfcc.basics.packed import Packed
from distmfcc.dsp import moments
from distmfcc.dsp.moments import Sums
from distmfcc.options import FeatureOptions
from distmfcc.store import StorePath, precision
from distmfcc.store.index import Columns, Index, Summary, joined, taken
from distmfcc.store.rows import RowReader

_ROWS_AT_A_TIME = 256 * moments.CHUNK_FRAMES


class _Totals:
    """Rows of sums, held to about twice float64's precision.

    Once rounded, they are the same however the clips were ordered and divided: by workers, or by
    runs that were interrupted.
    """

    def __init__(self, width: int) -> None:
        self._high, self._low = np.zeros((2, 1, width))

    def add(self, sums: Sums, rows: list[int] | None = None) -> None:
        """Each of `sums` goes to one of the rows, or all to the first."""
        # The coarse parts of a column are multiples of one unit, so large that they add exactly.
        pivot = np.ldexp(4.0, np.frexp(np.abs(sums).max(axis=0, initial=0) * len(sums))[1])
        coarse = (sums + pivot) - pivot
        if rows is None:
            at, high, low = np.zeros(1, np.int64), coarse.sum(axis=0), (sums - coarse).sum(axis=0)
        else:
            order = np.argsort(rows, stable=True)
            at, firsts = np.unique(np.array(rows)[order], return_index=True)
            high, low = (np.add.reduceat(each[order], firsts) for each in (coarse, sums - coarse))
        if at[-1] >= len(self._high):
            more = (0, int(at[-1]) + 1), (0, 0)
            self._high, self._low = np.pad(self._high, more), np.pad(self._low, more)
        before = self._high[at]
        after = self._high[at] = before + high
        absorbed = after - before  # Knuth's two-sum: what follows is the exact rounding error
        self._low[at] += (before - (after - absorbed)) + (high - absorbed) + low

    def rounded(self) -> Sums:
        return np.asarray(self._high + self._low)


class Statistics:
    def __init__(self, options: FeatureOptions, dims: int, dtype: str) -> None:
        self._dtype = dtype
        self._options, self._width = options, moments.sums_width(dims)
        self._total, self._by_speaker = _Totals(self._width), _Totals(self._width)
        self._speakers: dict[bytes, int] = {}

    def add(self, sums: Sums, speakers: Iterable[bytes]) -> None:
        """Of some clips, in any order. `speakers` is read only for speaker CMVN."""
        self._total.add(sums)
        if self._options.cmvn_scope == "speaker" and len(sums):
            rows = [self._speakers.setdefault(name, len(self._speakers)) for name in speakers]
            self._by_speaker.add(sums, rows)

    def add_stored(self, store: StorePath, index: Index, check: Callable[[], None]) -> None:
        """Reads every row, as the store has rounded it. `check` may raise, to stop that."""
        reader, clips = RowReader(store), index.clips
        speakers = iter(clips.get("speaker", ()))
        for start, length in zip(clips["start"].tolist(), clips["length"].tolist(), strict=True):
            sums = np.zeros(self._width)
            for done in range(0, length, _ROWS_AT_A_TIME):
                check()
                rows = reader.read(start, min(_ROWS_AT_A_TIME, length - done), done)
                sums = moments.added_in_order(moments.chunk_sums(rows), sums)
            self.add(sums[None], [next(speakers, b"")])

    def put_into(self, index: Index, frozen: Summary | None) -> None:
        """What is `frozen` stays as it is, since a model may have been trained on it."""
        sums, names = self._total.rounded(), [b""]
        mean, variance = moments.mean_and_variance(sums[0])
        index.statistics = summary = Summary(
            int(sums[0, 0]), {"mean": mean, "variance": variance}, {}
        )
        if frozen and frozen.frames:
            summary.frames, summary.features = frozen.frames, frozen.features
        if not self._options.is_normalised_on_reading:
            return
        is_global = self._options.cmvn_scope == "global"
        if not is_global:
            names = [
                name for name in dict.fromkeys(index.clips["speaker"]) if name in self._speakers
            ]
            sums = self._by_speaker.rounded()[[self._speakers[name] for name in names]]
        shift, scale = precision.shift_and_scale(sums, self._options, self._dtype)
        groups: Columns = {
            "cmvn_name": Packed.of(map(bytes.decode, names)),
            "cmvn_frames": sums[:, 0].astype(np.int64),
            "cmvn_shift": shift,
            "cmvn_scale": scale,
        }
        groups = joined(frozen.cmvn_groups, groups) if frozen else groups
        # A name keeps its first entry, unless that was gathered from no frames.
        entries: dict[bytes, int] = {}
        for entry, name in enumerate(groups["cmvn_name"]):
            if name not in entries or not groups["cmvn_frames"][entries[name]]:
                entries[name] = entry
        summary.cmvn_groups = taken(groups, np.array(list(entries.values()), np.int64))
        numbers, count = {name: i for i, name in enumerate(entries)}, len(index)
        index.clips["cmvn_group"] = (
            np.zeros(count, np.int64)
            if is_global
            else np.fromiter(map(numbers.__getitem__, index.clips["speaker"]), np.int64, count)
        )
