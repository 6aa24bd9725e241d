"""The Zarr arrays of an index.

They are encoded here because tensorstore has no string arrays, and zarr-python imports CuPy.
"""

import json
import math
import operator
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numcodecs import VLenBytes, VLenUTF8
from numpy.typing import NDArray

from distmfcc.packed import Packed
from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.damage import Damage, checked, making_sense_of
from distmfcc.store.opening import read_from_index

_CHUNK_LENGTH = 1 << 14


def id_hash(clip_id: str) -> int:
    return zlib.crc32(clip_id.encode(errors="surrogatepass"))


def id_hashes(ids: Packed) -> NDArray[np.uint32]:
    """`id_hash` of each, with no Python between them."""
    return np.fromiter(map(zlib.crc32, ids), np.uint32, len(ids))


def encode_column(values: NDArray[Any] | Packed, dimension: str) -> Iterator[tuple[str, bytes]]:
    """The files of a column, by their path below it."""
    shape = (len(values),) if isinstance(values, Packed) else values.shape
    width, length = math.prod(shape[1:]), _chunk_length(shape)
    if isinstance(values, Packed):
        data_type = "string"
        padded = (block + [b""] * (length - len(block)) for block in values.blocks(length))
        # Strings that are UTF-8 already have the same encoding as bytes.
        chunks = (bytes(VLenBytes().encode(np.array(block, object))) for block in padded)
    else:
        data_type = values.dtype.name
        parts = (values[start : start + length] for start in range(0, len(values), length))
        chunks = (part.tobytes().ljust(length * width * part.itemsize, b"\0") for part in parts)
    metadata = layout.column_metadata(dimension, shape, length, data_type)
    yield layout.METADATA, json.dumps(metadata).encode()
    for number, data in enumerate(chunks):
        yield _chunk_key(number, len(shape)), data + layout.checksum(data)


def _chunk_length(shape: tuple[int, ...]) -> int:
    return max(1, min(shape[0], _CHUNK_LENGTH // math.prod(shape[1:])))


def _chunk_key(number: int, dimensions: int) -> str:
    return f"c/{number}" + "/0" * (dimensions - 1)


class Column:
    """Reads a chunk when it is first needed, so that a large store opens at once."""

    def __init__(self, folder: StorePath) -> None:
        self._folder, path = folder, folder / layout.METADATA
        with making_sense_of(path):
            metadata = json.loads(read_from_index(folder.parent, path))
            self.shape: tuple[int, ...] = tuple(map(operator.index, metadata["shape"]))
            self.data_type: str = metadata["data_type"]
            self.dimension: str = metadata["dimension_names"][0]
            self._length, *self._entry_shape = self.shape
            self._chunk_length = _chunk_length(self.shape)
            self._dtype = np.dtype(self.data_type.replace("string", "object"))
            written = layout.column_metadata(
                self.dimension, self.shape, self._chunk_length, self.data_type
            )
            if min(self.shape) < 0 or metadata | written != metadata:
                raise ValueError
        self._chunks: dict[int, NDArray[Any]] = {}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        number, within = divmod(position, self._chunk_length)
        if number not in self._chunks:
            self._chunks[number] = self._read_chunk(number)
        chunk = self._chunks[number]
        return chunk[within] if self._entry_shape else chunk.item(within)

    def read_all(self) -> NDArray[Any]:
        chunks = backend_of(self._folder).map(self._read_chunk, self._numbers)
        nothing = np.empty((0, *self._entry_shape), self._dtype)
        return np.concatenate([nothing, *chunks])[: self._length]

    def take(self, positions: NDArray[np.int64]) -> NDArray[Any]:
        """Keeps no chunk."""
        numbers, within = np.divmod(positions, self._chunk_length)
        values = np.empty((len(positions), *self._entry_shape), self._dtype)
        needed = np.unique(numbers).tolist()
        chunks = backend_of(self._folder).map(self._read_chunk, needed)
        for number, chunk in zip(needed, chunks, strict=True):
            values[numbers == number] = chunk[within[numbers == number]]
        return values

    def salvage(self) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """All entries, and which are sound. Those of a damaged chunk are 0 or empty."""
        blank = "" if self._dtype.hasobject else 0
        values, is_sound = np.full(self.shape, blank, self._dtype), np.zeros(self._length, bool)
        for place, chunk in self.chunks():
            if not isinstance(chunk, Damage):
                values[place], is_sound[place] = chunk, True
        return values, is_sound

    def chunks(self) -> Iterator[tuple[slice, NDArray[Any] | Damage]]:
        """The place of each, and its entries or what is wrong with it."""
        return backend_of(self._folder).map(self._try_chunk, self._numbers)

    @property
    def _numbers(self) -> range:
        return range(-(-self._length // self._chunk_length))

    def _try_chunk(self, number: int) -> tuple[slice, NDArray[Any] | Damage]:
        start = number * self._chunk_length
        stop = min(start + self._chunk_length, self._length)
        try:
            return slice(start, stop), self._read_chunk(number)[: stop - start]
        except Damage as damage:
            return slice(start, stop), damage

    def _read_chunk(self, number: int) -> NDArray[Any]:
        path = self._folder / _chunk_key(number, len(self.shape))
        data = checked(read_from_index(self._folder.parent, path), path)
        try:
            is_text = self._dtype.hasobject
            values = VLenUTF8().decode(data) if is_text else np.frombuffer(data.data, self._dtype)
            return np.asarray(values).reshape(self._chunk_length, *self._entry_shape)
        except ValueError:
            raise Damage(path, "it does not hold what its metadata says") from None
