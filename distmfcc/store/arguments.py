"""Checks what a reader is asked for, so that a slip gives an error and not other clips."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def whole_number(value: Any, meaning: str) -> int:
    """`meaning` is a sentence's start, such as "`frames` is a whole number"."""
    if type(value) is int:
        return value
    try:
        # A tensor of PyTorch's has an index even if it is boolean.
        if not isinstance(value.item() if hasattr(value, "item") else value, bool):
            return operator.index(value)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise TypeError(f"{meaning}, not {value!r:.60}.")


def as_position(clip: Any) -> int:
    if isinstance(clip, slice | list | tuple | range) or getattr(clip, "ndim", 0) > 0:
        raise TypeError(
            f"A clip is one position or id, not {clip!r:.60}. For several, use `store.batch` or "
            "`store.subset`; for some frames of one, `store.read`."
        )
    return whole_number(clip, "A clip is a position or an id")


def listed(values: Any, name: str) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"`{name}` takes a list, not {values!r:.60}. Put that in brackets.")
    return list(values.tolist() if hasattr(values, "tolist") else values)


def strings(values: Any, name: str) -> list[str]:
    values = listed(values, name)
    for value in values:
        if not isinstance(value, str):
            raise TypeError(f"`{name}` takes strings, not {value!r:.60}.")
    return list(values)


def positions_below(count: int, values: Any) -> NDArray[np.integer[Any]]:
    if isinstance(values, range):
        values = np.arange(values.start, values.stop, values.step)
    if not (isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.ndim == 1):
        values = listed(values, "positions")
        if values and isinstance(values[0], bool | np.bool_):
            raise TypeError("`positions` takes no mask. Give it `numpy.flatnonzero(mask)`.")
        meaning = "`positions` takes whole numbers"
        values = np.array([whole_number(value, meaning) for value in values], object)
    if len(values) and not 0 <= values.min() <= values.max() < count:
        raise no_such_clip(values.min() if values.min() < 0 else values.max(), count)
    return np.asarray(values, np.uint32)


def no_such_clip(position: int, count: int) -> IndexError:
    hint = ": in a list, positions count from 0" * bool(-count <= position < 0)
    return IndexError(f"there is no clip {position} in a store of {count:,}{hint}")


def crops(starts: Any, frames: Any, count: int) -> list[slice]:
    """The frames that a batch takes of each of its clips."""
    if not count:
        raise ValueError("A batch needs at least one clip.")
    if starts is None and frames is None:
        return [slice(None)] * count
    if starts is None or frames is None:
        raise ValueError("Crops need both `starts`, with one for each clip, and `frames`.")
    frames = whole_number(frames, "`frames` is a whole number")
    starts = [
        whole_number(each, "`starts` takes whole numbers") for each in listed(starts, "starts")
    ]
    if len(starts) != count:
        raise ValueError(
            f"`starts` has {len(starts):,} entries for {count:,} clips. Give one each."
        )
    if frames < 1 or min(starts) < 0:
        raise ValueError(
            f"A crop cannot have {frames} frames from frame {min(starts)}. "
            "`starts` count from 0, and `frames` is at least 1."
        )
    return [slice(start, start + frames) for start in starts]


def part_of(out: Any, shape: tuple[int, int, int]) -> NDArray[np.float32]:
    """Its start, in this shape."""
    if not (isinstance(out, np.ndarray) and out.dtype == np.float32 and out.flags.carray):
        raise TypeError("`out` must be a float32 NumPy array that is C-contiguous and writable.")
    size = shape[0] * shape[1] * shape[2]
    if out.size < size:
        raise ValueError(f"`out` has {out.size:,} values, but a batch of {shape} needs {size:,}.")
    return out.reshape(-1)[:size].reshape(shape)
