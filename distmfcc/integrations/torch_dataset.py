"""A store as a PyTorch Dataset, and the collate function for its items."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, default_collate

from distmfcc.errors import JobError
from distmfcc.integrations import torch_handover as handover
from distmfcc.integrations.items import Allocate, ItemReader, allocate_here
from distmfcc.integrations.sampling import whole_option
from distmfcc.remote import Url
from distmfcc.store.reader import Store

Item = dict[str, Any]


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
    Where a name is both the input's and the store's, say "input.source" or "store.source".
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
        self._turns = None
        """Each clip's visits so far, or `~epoch`. Workers that are running see it change."""
        if crop_frames is not None:
            self._turns = torch.zeros(len(self), dtype=torch.int32).share_memory_()

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, position: int) -> Item:
        return self._read([position], allocate_here)[0]

    def __getitems__(self, positions: Sequence[int]) -> list[Item]:
        """A DataLoader calls this for each batch."""
        if type(self).__getitem__ is not StoreDataset.__getitem__:
            return [self[position] for position in positions]
        return self._read(positions, handover.allocate)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._turns is not None:
            self._turns.share_memory_()

    @property
    def speakers(self) -> list[str]:
        """The name that each `speaker_number` stands for."""
        return self._reader.speakers()

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The frames of each item."""
        return self._reader.lengths()

    def set_epoch(self, epoch: int, positions: Sequence[int] | None = None) -> None:
        """Fixes the crops of all clips, or of these. Until then each read gets a new one."""
        if self._turns is not None:
            which = slice(None) if positions is None else list(positions)
            self._turns.numpy()[which] = ~whole_option("epoch", epoch)

    def _read(self, given: Sequence[int], allocate: Allocate) -> _ReadTogether:
        positions = list(map(operator.index, given))
        return _ReadTogether(*self._reader.read(positions, self._rounds(positions), allocate))

    def _rounds(self, positions: list[int]) -> Iterator[object]:
        """What tells one crop of a clip from the next."""
        if self._turns is None:
            return
        turns = self._turns.numpy()
        for position in positions:
            if (turn := turns.item(position)) < 0:
                yield ~turn
            else:
                turns[position] = turn + 1
                yield f"visit {turn + 1} of rank {self._rank}"


def collate(items: Sequence[Item], pad: float = 0.0) -> dict[str, Any]:
    """`features` becomes (clips, longest, dims).

    Numbers, and arrays of one shape, become tensors. Anything else becomes a list.
    """
    if not all(isinstance(item, Mapping) and "features" in item for item in items):
        raise JobError("collate: an item is not a dict with `features`. Give your own collate_fn.")
    lengths = [len(item["features"]) for item in items]
    if isinstance(items, _ReadTogether) and items.is_as_read():
        for rows, length in zip(items.padded, lengths, strict=True) if pad else ():
            rows[length:] = pad
        features = torch.from_numpy(items.padded)
    else:
        features = _padded([item["features"] for item in items], pad)
    batch = {"features": features, "length": torch.tensor(lengths)}
    for name in items[0]:
        if name not in batch:
            batch[name] = _gathered([item[name] for item in items])
    return handover.outgoing(batch)


def _padded(given: list[Any], pad: float) -> torch.Tensor:
    clips = [each if torch.is_tensor(each) else torch.from_numpy(np.array(each)) for each in given]
    if len({clip.shape[1:] for clip in clips}) > 1:
        raise JobError(
            "collate: `features` differ in more than their frames. Put the frames first."
        )
    if not all(x.dtype == torch.float32 and x.is_cpu and not x.requires_grad for x in clips):
        return pad_sequence(clips, batch_first=True, padding_value=pad)
    padded = handover.allocate((len(clips), max(map(len, clips)), *clips[0].shape[1:]))
    for rows, clip in zip(padded, clips, strict=True):
        rows[: len(clip)], rows[len(clip) :] = clip.numpy(), pad
    return torch.from_numpy(padded)


def _gathered(values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        return torch.from_numpy(np.array(values))
    is_stackable = kinds == {torch.Tensor} or (
        kinds == {np.ndarray} and all(value.dtype.kind in "biufc" for value in values)
    )
    has_one_shape = is_stackable and len({value.shape for value in values}) == 1
    return default_collate(values) if has_one_shape else values


def is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def rank_and_world_size() -> tuple[int, int]:
    if is_distributed():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1
