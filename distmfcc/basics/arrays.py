"""NumPy, CuPy and PyTorch arrays behind one face. Only the caller's library is loaded."""

import sys
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.errors import JobError

_DLPACK_CUDA = 2
_USUAL_DTYPES = np.dtype("<f4"), np.dtype("<i2")


class Kind:
    """Arrays of one library, in one place. This one is NumPy's, and takes what NumPy takes."""

    gpu: int | None = None
    """The number of the device that holds them."""

    def holds(self, array: Any) -> bool:
        other = kind_of(array)
        return (type(other), other.gpu) == (type(self), self.gpu)

    def samples(self, given: Any) -> Any:
        """Contiguous int16 or float32, copied only if it is not that already."""
        if type(given) is np.ndarray and given.dtype in _USUAL_DTYPES and given.ndim == 1:
            return given if given.flags.c_contiguous and given.flags.aligned else given.copy()
        try:
            array = np.asarray(given)
        except (ValueError, TypeError, RuntimeError) as error:
            raise JobError(f"samples: expected an array, or a list of arrays. {error}") from None
        is_short = array.dtype.kind == "i" and array.itemsize == 2
        _check_form(array, is_short or array.dtype.kind == "f")
        with np.errstate(over="ignore"):  # reported as a bad sample
            return np.require(array, "<i2" if is_short else "<f4", ["C", "A"])

    def split(self, rows: Any, lengths: list[int]) -> list[Any]:
        return [rows[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def from_numpy(self, array: NDArray[Any]) -> Any:
        return array

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return np.empty(shape, dtype)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def as_floats(self, array: Any) -> Any:
        """The same bytes."""
        return array.view(np.float32)

    def stream(self) -> int:
        """The CUDA stream on which the caller's work is queued."""
        raise TypeError("host memory has no stream")


class _Torch(Kind):
    def __init__(self, device: Any) -> None:
        self._torch, self._device = sys.modules["torch"], device
        self.gpu = device.index if device.type == "cuda" else None

    def holds(self, array: Any) -> bool:
        return isinstance(array, self._torch.Tensor) and array.device == self._device

    def samples(self, given: Any) -> Any:
        is_usual = given.dtype in (self._torch.int16, self._torch.float32)
        _check_form(given, is_usual or given.is_floating_point())
        return (given if is_usual else given.detach().float()).contiguous()

    def split(self, rows: Any, lengths: list[int]) -> list[Any]:
        return list(rows.split(lengths))

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.numpy(force=True))

    def from_numpy(self, array: NDArray[Any]) -> Any:
        return self._torch.from_numpy(array).to(self._device)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self._device)

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def as_floats(self, array: Any) -> Any:
        return array.view(self._torch.float32)

    def stream(self) -> int:
        return int(self._torch.cuda.current_stream(self._device).cuda_stream)


class _Cupy(Kind):
    """It takes any other library's arrays on a GPU too, through DLPack."""

    def __init__(self, gpu: int) -> None:
        import cupy

        self._cupy, self.gpu, self._device = cupy, gpu, cupy.cuda.Device(gpu)

    def samples(self, given: Any) -> Any:
        with self._device:
            array = (
                given if isinstance(given, self._cupy.ndarray) else self._cupy.from_dlpack(given)
            )
            is_short = array.dtype == np.int16
            _check_form(array, is_short or array.dtype.kind == "f")
            return self._cupy.ascontiguousarray(array, np.int16 if is_short else np.float32)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.get())

    def from_numpy(self, array: NDArray[Any]) -> Any:
        with self._device:
            return self._cupy.asarray(array)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        with self._device:
            return self._cupy.empty(shape, dtype)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def stream(self) -> int:
        return int(self._cupy.cuda.get_current_stream(self.gpu).ptr)


NUMPY = Kind()


def kind_of(array: Any) -> Kind:
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return NUMPY
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return _Torch(array.device)
    place, number = array.__dlpack_device__()
    return _Cupy(number) if place == _DLPACK_CUDA else NUMPY


def _check_form(array: Any, has_known_scale: bool) -> None:
    if array.ndim != 1:
        raise JobError(
            f"samples: expected one mono clip, not shape {tuple(array.shape)}. "
            "Pick a channel or average them; give several clips as a list."
        )
    if not has_known_scale:
        raise JobError(
            f"samples: the scale of {array.dtype} is not known. Pass int16, or floats in [-1, 1]."
        )
