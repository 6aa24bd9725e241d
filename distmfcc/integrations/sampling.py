"""The order in which training sees the clips, and how to go on from the middle of it."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distmfcc.errors import JobError
from distmfcc.integrations.buckets import cut_batches, deal, fill_buckets
from distmfcc.store.arguments import whole_number

_IDS_IN_FINGERPRINT = 8
_Batch = TypeVar("_Batch")


def whole_option(name: str, value: Any, least: int = 0) -> int:
    with suppress(TypeError):
        if (number := whole_number(value, name)) >= least:
            return number
    raise JobError(f"{name}: {value!r} will not do. Give a whole number of at least {least}.")


@dataclass
class _Pass:
    """One loop over the sampler."""

    epoch: int
    start: int = 0
    drawn: int = 0
    has_ended: bool = False
    used: int | None = None
    """Known only while the loop is tracked."""
    is_used_up: bool = False
    """A tracked loop has ended. Others may be far behind what they have drawn."""

    @property
    def has_begun(self) -> bool:
        return self.has_ended or self.drawn > 0


class BucketBatches:
    """Lists of positions: clips of like length, whose number times longest is within a budget.

    An epoch has each clip once, over all ranks, and depends only on the seed and its number.
    """

    def __init__(
        self,
        lengths: ArrayLike,
        max_frames: int,
        *,
        max_clips: int | None = None,
        max_padding: float = 0.1,
        too_long: Literal["refuse", "alone"] = "refuse",
        shuffle: bool = True,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        id_at: Callable[[int], str] = str,
    ) -> None:
        max_frames = whole_option("max_frames", max_frames, 1)
        max_clips = None if max_clips is None else whole_option("max_clips", max_clips, 1)
        self.world_size = whole_option("world_size", world_size, 1)
        self.rank = whole_option("rank", rank)
        if rank >= world_size:
            raise JobError(f"rank: there is no rank {rank} among {world_size}. Count from 0.")
        if not 0 <= max_padding <= 1:
            raise JobError(f"max_padding: {max_padding} is no share. Give one from 0 to 1.")
        if too_long not in ("refuse", "alone"):
            raise JobError(f"too_long: {too_long!r} is unknown. Choose 'refuse' or 'alone'.")
        frames = _checked(lengths, max_frames if too_long == "refuse" else None, id_at)
        self._settings: dict[str, Any] = {
            "clips": _fingerprint(frames, id_at),
            "max_frames": max_frames,
            "max_clips": max_clips,
            "max_padding": float(max_padding),
            "shuffle": bool(shuffle),
            "seed": whole_option("seed", seed),
            "world_size": self.world_size,
        }
        self._row, self._buckets = fill_buckets(frames, max_padding / 2)
        cuts = cut_batches(self._buckets, max_frames, max_clips, max_padding)
        self._steps = deal(cuts, self._buckets, self.world_size)
        self.repeated = int(np.diff(self._steps).sum()) - len(self._row)
        """How many clips an epoch repeats, since splitting could not even out the ranks."""
        self._pass, self._counts_epochs = _Pass(epoch=0), True

    def __len__(self) -> int:
        """The batches of a whole epoch: the same in each, and on each rank."""
        return len(self._steps)

    def __iter__(self) -> Iterator[list[int]]:
        # A DataLoader asks for iterators that it never uses. Those are not epochs.
        if self._pass.has_begun:
            self._pass = _Pass(self.epoch + self._counts_epochs)
        return self._batches(self._pass)

    @property
    def epoch(self) -> int:
        return self._pass.epoch

    def set_epoch(self, epoch: int) -> None:
        """Until this is called, each loop is the next epoch. A state just loaded for it is kept."""
        self._counts_epochs = False
        if epoch != self.epoch or self._pass.has_begun:
            self._pass = _Pass(whole_option("epoch", epoch))

    def track(self, loader: Iterable[_Batch]) -> Iterator[_Batch]:
        """One loop over a loader of this sampler, during which `state_dict` knows what was used."""
        now, used = None, 0
        for used, batch in enumerate(loader, 1):
            now = now or self._pass  # not before: a wrapper such as tqdm starts the loader late
            now.used = used
            yield batch
        now = now or self._pass
        now.used, now.is_used_up = None, now.has_ended and used == now.drawn

    def state_dict(self, used: int | None = None) -> dict[str, Any]:
        """The place after `used` batches of the current loop. It is the same on every rank.

        By default those that `track` has given out, or without it all that were drawn.
        """
        now = self._pass
        used = now.used if used is None else used
        if used is None and now.has_ended:
            return {"epoch": now.epoch + 1, "batch": 0, **self._settings}
        used = now.drawn if used is None else whole_option("used", used)
        if used > now.drawn:
            raise JobError(
                f"used: this loop has drawn {now.drawn:,} batches, not {used:,}. "
                "Count from where the loop began, also after resuming."
            )
        return {"epoch": now.epoch, "batch": now.start + used, **self._settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop gives the rest of the state's epoch."""
        if missing := sorted({"epoch", "batch", *self._settings} - set(state)):
            raise JobError(f"state: it has no {missing[0]!r}. Give what `state_dict` returned.")
        for name, value in self._settings.items():
            if state[name] != value:
                raise JobError(
                    f"state: it was saved with {name}={state[name]!r}, but this sampler has "
                    f"{value!r}, so their batches differ. Use the same clips and settings, or "
                    "start a whole epoch with `set_epoch`."
                )
        self._pass, self._counts_epochs = _Pass(state["epoch"], state["batch"]), True

    def _announce(self, batch: list[int], epoch: int) -> None:
        """Called as each batch is drawn."""

    def _batches(self, now: _Pass) -> Iterator[list[int]]:
        """Lazy, so that the epoch's arrays are made after a DataLoader has forked its workers."""
        row, batches = self._arrange(now.epoch)
        for start, stop in batches[now.start :]:
            now.drawn += 1
            batch = row[start:stop].tolist()
            self._announce(batch, now.epoch)
            yield batch
        now.has_ended = True

    def _arrange(self, epoch: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
        if not self._settings["shuffle"]:
            return self._row, self._steps[:, self.rank]
        # Unlike Generator, RandomState keeps its results in later NumPys, as a saved state needs.
        random = np.random.RandomState(np.random.PCG64([self._settings["seed"], epoch]))
        row = self._row.copy()
        for bucket in self._buckets:
            random.shuffle(row[bucket.start : bucket.stop])
        steps = random.permutation(len(self))
        turns = random.randint(self.world_size, size=len(self), dtype=np.int64)
        return row, self._steps[steps, (self.rank + turns) % self.world_size]


def _checked(given: ArrayLike, most: int | None, id_at: Callable[[int], str]) -> NDArray[np.int64]:
    lengths = np.asarray(given)
    if lengths.ndim == 1 and not lengths.any():
        raise JobError("clips: there is no clip with frames. Check the store, or its subset.")
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or lengths.min() < 0:
        raise JobError("clips: these are not lengths. Give each clip's number of frames.")
    if most is not None and lengths.max() > most:
        raise JobError(
            f"max_frames: {most:,} is too few for {np.count_nonzero(lengths > most):,} of the "
            f"clips; the longest, {id_at(int(lengths.argmax()))}, has {lengths.max():,} frames. "
            "Raise it, leave them out with `store.subset(max_seconds=...)`, or give each a batch "
            "of its own with too_long='alone'."
        )
    if empty := len(lengths) - np.count_nonzero(lengths):
        first = id_at(int(lengths.argmin()))
        warnings.warn(f"Leaving out clips with no frames: {empty:,}, first {first}.", stacklevel=3)
    return np.ascontiguousarray(lengths, np.int64)


def _fingerprint(lengths: NDArray[np.int64], id_at: Callable[[int], str]) -> str:
    """Of all lengths and a few ids, so it is quick, and holds if the store is moved."""
    digest = hashlib.sha256(lengths.data)
    for position in np.linspace(0, len(lengths) - 1, _IDS_IN_FINGERPRINT, dtype=int).tolist():
        digest.update(id_at(position).encode())
    return f"{len(lengths)} with fingerprint {digest.hexdigest()[:12]}"
