"""What training gets of each clip: its features or a random crop of them, and its labels."""

import hashlib
import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.errors import JobError
from distmfcc.integrations.sampling import whole_option
from distmfcc.remote import Url
from distmfcc.store.clip_list import WHERE_TEXT_COMES_FROM, two_meanings
from distmfcc.store.reader import Store

SPEAKER_NUMBER = "speaker_number"
_ALWAYS = ("features", "length", "position", "id")

Allocate = Callable[[tuple[int, ...]], NDArray[np.float32]]


def allocate_here(shape: tuple[int, ...]) -> NDArray[np.float32]:
    return np.empty(shape, np.float32)


class Items(NamedTuple):
    features: NDArray[np.float32]
    """(clips, longest, dims), padded with zeros."""
    fields: dict[str, list[Any]]


class ItemReader:
    """Holds nothing for each clip, so a DataLoader's workers have nothing to copy."""

    def __init__(
        self,
        store: Store | str | os.PathLike[str] | Url,
        columns: Iterable[str] = (),
        speakers: Iterable[str] | None = None,
        crop_frames: int | None = None,
        too_short: Literal["repeat", "keep"] = "repeat",
        seed: int = 0,
    ) -> None:
        self.store = store if isinstance(store, Store) else Store(store)
        self._columns = [columns] if isinstance(columns, str) else list(columns)
        if speakers is not None and SPEAKER_NUMBER not in self._columns:
            self._columns.append(SPEAKER_NUMBER)
        self._check_columns(speakers is not None)
        names = self._name_speakers(speakers) if SPEAKER_NUMBER in self._columns else []
        # As arrays: every worker would come to have its own copy of a dict.
        self._speakers = _as_bytes(names)
        self._speaker_order = self._speakers.argsort()
        self._crop = None if crop_frames is None else whole_option("crop_frames", crop_frames, 1)
        if too_short not in ("repeat", "keep"):
            raise JobError(f"too_short: {too_short!r} is unknown. Choose 'repeat' or 'keep'.")
        self._repeats, self._seed = too_short == "repeat", whole_option("seed", seed)

    def speakers(self) -> list[str]:
        return [name.decode() for name in self._speakers.tolist()]

    def lengths(self) -> NDArray[np.int64]:
        """The frames of every item."""
        return self._cropped(self.store.lengths)

    def read(
        self, positions: list[int], rounds: Iterable[object], allocate: Allocate = allocate_here
    ) -> Items:
        """A clip's crop depends only on the seed, its position and its round, such as the epoch."""
        count = len(self.store)
        positions = [each + count if -count <= each < 0 else each for each in positions]
        whole = np.array(self.store.values("store.length", positions), np.int64)
        lengths = self._cropped(whole)
        features = allocate((len(positions), int(lengths.max(initial=0)), self.store.dims))
        if self._crop is None:
            self.store.batch(positions, out=features)
        else:
            spares = np.maximum(whole - self._crop, 0).tolist()
            starts = list(map(self._crop_start, positions, rounds, spares))
            read = self.store.batch(positions, starts, self._crop, out=features)
            if self._repeats:
                _repeat_short(features, read.features, read.lengths)
        fields = {"length": lengths.tolist(), "position": positions}
        fields["id"] = self.store.values("store.id", positions)
        for name in self._columns:
            fields[name] = self._column(name, positions)
        return Items(features, fields)

    def _cropped(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        if self._crop is None:
            return lengths
        return (lengths > 0) * self._crop if self._repeats else np.minimum(lengths, self._crop)

    def _crop_start(self, position: int, round: object, spare: int) -> int:
        key = f"{self._seed} {position} {round}".encode()
        return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest()) % (spare + 1)

    def _column(self, name: str, positions: list[int]) -> list[Any]:
        if name == SPEAKER_NUMBER:
            names, order = _as_bytes(self._column("speaker", positions)), self._speaker_order
            return list(order[self._speakers.searchsorted(names, sorter=order)].tolist())
        return self.store.values(name, positions)

    def _check_columns(self, are_speakers_given: bool) -> None:
        if not self._columns or not len(self.store):
            return
        first = self.store.metadata(0)
        theirs = [name for name in self.store.columns if name != "speaker"]
        ours = ["source"] * (first["source"] is not None)
        ours += ["speaker", SPEAKER_NUMBER] * (first["speaker"] is not None)
        taken = (*_ALWAYS, SPEAKER_NUMBER, *ours)
        known = [f"input.{name}" if name in taken else name for name in theirs] + ours
        in_full = ["store.source"] * ("source" in ours) + [f"input.{name}" for name in theirs]
        for name in self._columns:
            hint = f", or say 'input.{name}' for the input's" * (name in theirs)
            if name in _ALWAYS:
                raise JobError(
                    f"columns: every item has its own {name!r} already. Leave it out{hint}."
                )
            if name == "source" and name in theirs and name in ours:
                raise JobError(f"columns: {two_meanings(name)}")
            if name == SPEAKER_NUMBER and name in theirs and not are_speakers_given:
                raise JobError(
                    f"columns: {name!r} is ambiguous. Give `speakers` to number them{hint}."
                )
            if name not in known + in_full:
                way_out = f"Choose among: {', '.join(dict.fromkeys(known)) or 'none'}."
                if name in ("speaker", SPEAKER_NUMBER):
                    way_out += " Speakers come from a job's manifest or its `speaker_pattern`."
                elif name == "text":
                    way_out += f" {WHERE_TEXT_COMES_FROM}"
                raise JobError(f"columns: {self.store.path} has no {name!r}. {way_out}")

    def _name_speakers(self, given: Iterable[str] | None) -> list[str]:
        present = set(self.store.speaker_numbers()[0] if len(self.store) else ())
        names = sorted(present - {""}) if given is None else list(map(str, given))
        if len(set(names)) < len(names):
            raise JobError("speakers: a name is there twice. Give each once, in a fixed order.")
        if others := sorted(present - set(names)):
            who = f"the speaker {others[-1]!r}" if others[-1] else "clips with no speaker"
            raise JobError(
                f"speakers: there is no number for {who}. Choose the clips with "
                "`store.subset(speakers=...)`, or add the name to `speakers`."
            )
        return names


def _as_bytes(names: list[str]) -> NDArray[np.bytes_]:
    return np.array([name.encode() for name in names], np.bytes_)


def _repeat_short(
    features: NDArray[np.float32], read: NDArray[np.float32], lengths: NDArray[np.int64]
) -> None:
    """`read` lies at the start of `features`, and is narrower if every clip is short."""
    if read.shape != features.shape:
        read = read.copy()
    frames = np.arange(features.shape[1])
    for clip in np.flatnonzero(lengths < len(frames)):
        features[clip] = read[clip, frames % lengths[clip]] if lengths[clip] else 0
