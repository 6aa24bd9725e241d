"""A store as a PyTorch Dataset, and the collate function for its items."""

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset, default_collate

from distmfcc.integrations import torch_handover as handover
from distmfcc.integrations.items import Allocate, ItemReader, allocate_here
from distmfcc.integrations.sampling import whole_number
from distmfcc.remote import Url
from distmfcc.store.reader import Store

Item = dict[str, Any]
_NO_EPOCH = -1


class _ReadTogether(list[Item]):
    """Items whose features are views of one padded array."""

    def __init__(self, padded: Any, fields: dict[str, list[Any]]) -> None:
        self.padded = padded
        views = [padded[clip, :length] for clip, length in enumerate(fields["length"])]
        self._views = [(torch.from_numpy(view), view) for view in views]
        columns = {"features": [tensor for tensor, _ in self._views], **fields}
        rows = zip(*columns.values(), strict=True)
        super().__init__(dict(zip(columns, row, strict=True)) for row in rows)

    def is_as_read(self) -> bool:
        """A caller may have sorted, dropped or transformed them before collating."""
        return len(self) == len(self._views) and all(
            item["features"] is tensor
            and tensor.shape == view.shape
            and tensor.is_contiguous()
            and tensor.data_ptr() == view.ctypes.data
            for item, (tensor, view) in zip(self, self._views, strict=True)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class StoreDataset(Dataset[Item]):  # type: ignore[misc]
    """Items are dicts of `features` (frames, dims), `length`, `position`, `id` and the `columns`.

    `columns` may have the input's own, such as "text", and "source", "speaker" and
    "speaker_number": the place of the speaker in `speakers`, by default the store's own, sorted.
    With `crop_frames` an item is a random stretch of its clip. A clip that is `too_short` is
    repeated until it fills the crop, or kept as it is.
    """

    def __init__(
        self,
        store: Store | str | os.PathLike[str] | Url,
        columns: Iterable[str] = (),
        *,
        speakers: Iterable[str] | None = None,
        crop_frames: int | None = None,
        too_short: Literal["repeat", "keep"] = "repeat",
        seed: int = 0,
    ) -> None:
        self._reader = ItemReader(store, columns, speakers, crop_frames, too_short, seed)
        self.store = self._reader.store
        self._rank = rank_and_world_size()[0]
        # In shared memory, where workers that are already running see them change.
        self._epoch = self._visits = None
        if crop_frames is not None:
            self._epoch = torch.tensor([_NO_EPOCH]).share_memory_()
            self._visits = torch.zeros(len(self), dtype=torch.int16).share_memory_()

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, position: int) -> Item:
        return self._read([position], allocate_here)[0]

    def __getitems__(self, positions: Sequence[int]) -> list[Item]:
        """A DataLoader calls this for each batch."""
        return self._read(positions, handover.allocate)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        if self._epoch is not None and self._visits is not None:
            self._epoch.share_memory_()
            self._visits.share_memory_()

    @property
    def speakers(self) -> list[str]:
        """The name that each `speaker_number` stands for."""
        return self._reader.speakers()

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The frames of each item."""
        return self._reader.lengths()

    def set_epoch(self, epoch: int) -> None:
        """Fixes the crops, as a BucketSampler does. Until then a clip gets a new one each time."""
        if self._epoch is not None:
            self._epoch[0] = whole_number("epoch", epoch)

    def _read(self, given: Sequence[int], allocate: Allocate) -> _ReadTogether:
        positions = list(map(operator.index, given))
        return _ReadTogether(*self._reader.read(positions, self._rounds(positions), allocate))

    def _rounds(self, positions: list[int]) -> Iterator[object]:
        """What tells one crop of a clip from the next."""
        if self._epoch is None or self._visits is None:
            return
        epoch, visits = self._epoch.item(), self._visits.numpy()
        for position in positions:
            if epoch == _NO_EPOCH:
                visits[[position]] += 1  # as an array, it wraps around in silence
                yield f"visit {visits[position]} of rank {self._rank}"
            else:
                yield epoch


def collate(items: Sequence[Item], pad: float = 0.0) -> dict[str, Any]:
    """`features` becomes (clips, longest, dims), numbers become tensors, and strings lists."""
    lengths = [len(item["features"]) for item in items]
    if isinstance(items, _ReadTogether) and items.is_as_read():
        padded, is_padded = items.padded, pad == 0
    else:
        shape = len(items), max(lengths), *items[0]["features"].shape[1:]
        padded, is_padded = handover.allocate(shape), False
        for rows, item in zip(padded, items, strict=True):
            rows[: len(item["features"])] = item["features"]
    if not is_padded:
        for rows, length in zip(padded, lengths, strict=True):
            rows[length:] = pad
    batch = {"features": torch.from_numpy(padded), "length": torch.tensor(lengths)}
    for name in items[0]:
        if name not in batch:
            batch[name] = default_collate([item[name] for item in items])
    return handover.outgoing(batch)


def is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def rank_and_world_size() -> tuple[int, int]:
    if is_distributed():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1
