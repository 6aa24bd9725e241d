"""The batch sampler, tied to PyTorch's datasets and ranks."""

import bisect
import multiprocessing
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import ConcatDataset, Dataset, Sampler, Subset

from distmfcc.errors import JobError
from distmfcc.integrations.sampling import BucketBatches
from distmfcc.integrations.torch_dataset import (
    Item,
    StoreDataset,
    is_distributed,
    rank_and_world_size,
)
from distmfcc.store.reader import Store


class BucketSampler(BucketBatches, Sampler[list[int]]):  # type: ignore[misc]
    """A DataLoader's `batch_sampler`: clips of like length, at most `max_frames` with padding.

    `clips` is a StoreDataset, Subsets and ConcatDatasets of those, a store, or lengths. Rank and
    world size are by default those of torch.distributed.
    """

    def __init__(
        self,
        clips: Dataset[Item] | Store | ArrayLike,
        max_frames: int,
        *,
        max_clips: int | None = None,
        max_padding: float = 0.1,
        too_long: Literal["refuse", "alone"] = "refuse",
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        own_rank, own_world_size = rank_and_world_size()
        if world_size is None:
            world_size = own_world_size
            if not is_distributed() and os.environ.get("WORLD_SIZE", "1") != "1":
                raise JobError(
                    "world_size: WORLD_SIZE is set, but torch.distributed is not running yet, so "
                    "all ranks would get the same batches. Make the sampler after "
                    "`init_process_group`, or give `rank` and `world_size`."
                )
        elif rank is None and world_size not in (1, own_world_size):
            raise JobError(f"rank: it is not known among {world_size} ranks. Give it too.")
        self._clips = clips
        super().__init__(
            _lengths(clips),
            max_frames,
            max_clips=max_clips,
            max_padding=max_padding,
            too_long=too_long,
            shuffle=shuffle,
            seed=seed,
            rank=(own_rank if world_size > 1 else 0) if rank is None else rank,
            world_size=world_size,
            id_at=lambda position: _id_at(clips, position),
        )

    def state_dict(self, used: int | None = None) -> dict[str, Any]:
        now = self._pass
        may_be_ahead = used is None and now.used is None and now.drawn and not now.is_used_up
        # torchdata's loader asks as it draws each batch, and keeps the answer until that is used.
        is_kept = "torchdata.stateful_dataloader" in sys.modules
        if may_be_ahead and not is_kept and multiprocessing.active_children():
            warnings.warn(
                "A DataLoader with workers draws batches ahead, and this state may skip them. "
                "Loop over `sampler.track(loader)`, or give `used`.",
                stacklevel=2,
            )
        return super().state_dict(used)

    def _announce(self, batch: list[int], epoch: int) -> None:
        """A Subset passes on nothing but bare positions, so the epoch goes beside them."""
        for dataset, positions in _holders(self._clips, batch):
            if isinstance(dataset, StoreDataset):
                dataset.set_epoch(epoch, positions)


def _lengths(clips: Any) -> Any:
    if isinstance(clips, Subset):
        return _lengths(clips.dataset)[np.asarray(clips.indices, np.int64)]
    if isinstance(clips, ConcatDataset):
        return np.concatenate([_lengths(part) for part in clips.datasets])
    if isinstance(clips, StoreDataset | Store):
        return clips.lengths
    if isinstance(clips, Dataset | str | os.PathLike):
        raise JobError(
            f"clips: a {type(clips).__name__} has no lengths. Give a StoreDataset, a store, or "
            "each clip's number of frames."
        )
    return np.asarray(clips)


def _id_at(clips: Any, position: int) -> str:
    [(holder, [position])] = _holders(clips, [position])
    store = holder.store if isinstance(holder, StoreDataset) else holder
    return store.id_at(position) if isinstance(store, Store) else f"clip {position}"


def _holders(clips: Any, positions: list[int]) -> Iterator[tuple[Any, list[int]]]:
    """What has these clips, within any Subsets and ConcatDatasets, and their positions there."""
    if isinstance(clips, Subset):
        yield from _holders(clips.dataset, [int(clips.indices[each]) for each in positions])
    elif isinstance(clips, ConcatDataset):
        ends, by_part = clips.cumulative_sizes, defaultdict(list)
        for position in (each % ends[-1] for each in positions):
            part = bisect.bisect_right(ends, position)
            by_part[part].append(position - ends[part - 1] if part else position)
        for part, own in by_part.items():
            yield from _holders(clips.datasets[part], own)
    else:
        yield clips, positions
