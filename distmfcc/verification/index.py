"""Checks that a store's metadata and index make sense."""

import json
import operator
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.packed import first_alike
from distmfcc.basics.wording import plural
from distmfcc.dsp.recipe import build_recipe
from distmfcc.errors import JobError
from distmfcc.job import Job
from distmfcc.sources.naming import has_variants
from distmfcc.store import StorePath, layout
from distmfcc.store.columns import id_hashes
from distmfcc.store.damage import Damage, making_sense_of, read_file
from distmfcc.store.index import Input, promised_columns
from distmfcc.store.opening import CMVN_COLUMNS, index_attributes, is_normalised_on_reading
from distmfcc.store.rows import read_grid
from distmfcc.verification.columns import CheckedColumns

Mask = NDArray[np.bool_]


class CheckedIndex:
    def __init__(self, store: StorePath, attributes: layout.Json) -> None:
        self.store, self.folder = store, store / attributes["index"]
        self.faults: list[str] = []
        self.damaged: dict[int, str] = {}
        """The clips that the index cannot name or lead to, by position."""
        self.job: Job | None = None
        """With the store's options, if they make sense, and any input and output."""
        self._required: set[str] = set()
        grid, rows = None, 0
        with self._noting_damage():
            grid, rows = read_grid(store)
        no_grid = self.faults[:]
        with self._noting_damage():
            self._check_root(attributes)
        with self._noting_damage():
            rows = min(rows, self._check_group(rows))
        self._is_normalised = is_normalised_on_reading(self.folder, attributes["options"])
        if self._is_normalised:
            self._required |= {*CMVN_COLUMNS, "cmvn_name", "cmvn_frames"}
        self.columns = CheckedColumns(self.folder, self._required, grid.dims if grid else None)
        self.faults += self.columns.faults
        self.starts, self.lengths = self.columns.values["start"], self.columns.values["length"]
        self.has_rows = np.zeros(self.columns.count, bool)
        """Whether each clip is known to have rows, and these lie in `features`."""
        if grid:
            self._check_rows(rows, grid)
            self._check_against_options(grid)
        else:
            self.damaged = dict.fromkeys(range(self.columns.count), no_grid[0])
        self._check_ids()
        self._find_lost_clips()

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except Damage as damage:
            self.faults.append(damage.within(self.store))

    def _check_root(self, attributes: layout.Json) -> None:
        path, options = self.store / layout.METADATA, attributes["options"]
        with making_sense_of(path):
            if unknown := set(options) - {"features", "audio", "store", "speaker_pattern"}:
                raise Damage(path, f"there is no option {min(unknown)}")
            try:
                self.job = Job(input="/", output="/", **options)
            except JobError as error:
                raise Damage(path, str(error).splitlines()[0].rstrip(".")) from None
            _check_is_group(path)
        self._required |= {"variant"} if has_variants(self.job.audio) else set()

    def _check_group(self, rows: int) -> int:
        """Returns where it says that its rows end. An update deletes the shards past that."""
        attributes = index_attributes(self.folder)
        self._required |= promised_columns(attributes)
        self._required |= {"mean", "variance"} if "statistics_frames" in attributes else set()
        with making_sense_of(self.folder / layout.METADATA):
            _check_is_group(self.folder / layout.METADATA)
            if not (
                [Input(**each) for each in attributes.get("inputs", ())]
                or "fingerprint" in attributes
            ):
                raise ValueError
            return operator.index(attributes.get("rows", rows))

    def _check_rows(self, rows: int, grid: layout.Grid) -> None:
        starts, lengths = grid.extents(self.starts, self.lengths)
        is_known = self.columns.is_sound("start", "length")
        is_inside = (starts >= 0) & (lengths > 0) & (lengths <= rows - starts)
        self._fault(is_known & ~is_inside & (lengths != 0), f"rows outside the store's {rows:,}")
        self.has_rows = is_known & is_inside
        clips = np.flatnonzero(self.has_rows)
        clips = clips[starts[clips].argsort(kind="stable")]
        firsts, stops = starts[clips], starts[clips] + lengths[clips]
        overlaps = np.zeros(len(starts), bool)
        overlaps[clips[1:][firsts[1:] < np.maximum.accumulate(stops)[:-1]]] = True
        overlaps[clips[:-1][firsts[1:] < stops[:-1]]] = True
        self._fault(overlaps, "rows that another clip has too")

    def _check_against_options(self, grid: layout.Grid) -> None:
        if self.job is None:
            return
        recipe = build_recipe(self.job.features, self.job.audio.sample_rate)
        if recipe.dims != grid.dims:
            self.faults.append(
                f"{layout.METADATA}: it asks for {recipe.dims} dims, but features has {grid.dims}"
            )
        if (dtype := self.job.store.dtype) != grid.dtype:
            self.faults.append(
                f"{layout.METADATA}: it asks for {dtype}, but features holds {grid.dtype}"
            )
        samples = self.columns.values["samples"]
        is_off = (recipe.framing.count(samples) != self.lengths) | (samples < 0)
        is_known = self.columns.is_sound("length", "samples")
        self._fault(
            is_off & is_known, "a length that does not follow from `samples` and the options"
        )

    def _check_ids(self) -> None:
        columns, positions = self.columns, np.arange(self.columns.count)
        is_named = columns.is_sound("id")
        self._fault(is_named & (first_alike(columns.ids) != positions), "the id of an earlier clip")
        if "hash" in columns.lost or "hash_position" in columns.lost:
            return
        hashes, ranked = columns.values["hash"], columns.values["hash_position"]
        if (hashes[1:] < hashes[:-1]).any():
            self.faults.append(f"{self.folder.name}: `hash` is not sorted")
        is_in_range, is_found = (ranked >= 0) & (ranked < len(ranked)), ~is_named
        hashes, ranked = hashes[is_in_range], ranked[is_in_range]
        is_found[ranked[id_hashes(columns.ids)[ranked] == hashes]] = True
        self._fault(~is_found, "an id that `hash` and `hash_position` do not lead to")

    def _find_lost_clips(self) -> None:
        columns, positions = self.columns, np.arange(self.columns.count)
        for name in ("start", "length", "id", *CMVN_COLUMNS[: self._is_normalised]):
            for place, cause in columns.lost.get(name, ()):
                self.damaged.update(dict.fromkeys(positions[place].tolist(), cause))
        if not self._is_normalised:
            return
        groups, count = columns.values["cmvn_group"], columns.lengths.get("group", 0)
        is_off = columns.is_sound("cmvn_group") & ((groups < 0) | (groups >= count))
        self._fault(is_off, f"a `cmvn_group` outside the {count:,} groups")
        for name in CMVN_COLUMNS[1:]:
            for place, cause in columns.lost.get(name, ()):
                is_hit = (groups >= (place.start or 0)) & (groups < (place.stop or np.inf))
                self.damaged.update(dict.fromkeys(positions[is_hit].tolist(), cause))

    def _fault(self, is_hit: Mask, what: str) -> None:
        if count := int(is_hit.sum()):
            first = self.columns.name_of(int(is_hit.argmax()))
            self.faults.append(
                f"{self.folder.name}: {plural(count, 'clip')} with {what}, first {first}"
            )


def _check_is_group(path: StorePath) -> None:
    """For the sake of Zarr libraries."""
    metadata = json.loads(read_file(path))
    if metadata | layout.group_metadata(metadata["attributes"]) != metadata:
        raise ValueError
