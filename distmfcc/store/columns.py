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
from numpy.typing import NDArray

from distmfcc.basics.packed import Packed
from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.damage import Damage, checked, making_sense_of
from distmfcc.store.opening import read_from_index
from distmfcc.store.watch import Watch

_CHUNK_LENGTH = 1 << 14
_COUNT_BYTES = 4
"""A chunk of strings starts with their number, and each string with its length."""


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
        from numcodecs import VLenBytes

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


def decode_texts(data: bytes, count: int) -> NDArray[Any]:
    """Consecutive strings from within a chunk."""
    from numcodecs import VLenUTF8

    return np.asarray(VLenUTF8().decode(count.to_bytes(_COUNT_BYTES, "little") + data))


def text_edges(data: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Where each string of a sound chunk starts, and where the last one ends."""
    from numcodecs import VLenBytes

    sizes = np.fromiter(map(len, VLenBytes().decode(data)), np.int64) + _COUNT_BYTES
    return np.cumulative_sum(sizes, include_initial=True) + _COUNT_BYTES


def _chunk_length(shape: tuple[int, ...]) -> int:
    return max(1, min(shape[0], _CHUNK_LENGTH // math.prod(shape[1:])))


def _chunk_key(number: int, dimensions: int) -> str:
    return f"c/{number}" + "/0" * (dimensions - 1)


class Column:
    """It keeps no chunk. For many single entries there is `Entries`."""

    def __init__(self, folder: StorePath, watch: Watch | None = None) -> None:
        self._watch = watch
        self._folder, path = folder, folder / layout.METADATA
        with making_sense_of(path):
            metadata = json.loads(read_from_index(folder.parent, path))
            self.shape: tuple[int, ...] = tuple(map(operator.index, metadata["shape"]))
            self.data_type: str = metadata["data_type"]
            self.dimension: str = metadata["dimension_names"][0]
            self._length, *self._entry_shape = self.shape
            self.chunk_length = _chunk_length(self.shape)
            self.dtype = np.dtype(self.data_type.replace("string", "object"))
            written = layout.column_metadata(
                self.dimension, self.shape, self.chunk_length, self.data_type
            )
            if min(self.shape) < 0 or metadata | written != metadata:
                raise ValueError
        self.is_text = self.dtype.hasobject
        self.entry_bytes = self.dtype.itemsize * math.prod(self._entry_shape)

    def __len__(self) -> int:
        return self._length

    def read_all(self) -> NDArray[Any]:
        values = [np.empty((0, *self._entry_shape), self.dtype), *self.sound_chunks()]
        return np.concatenate(values)

    def sound_chunks(self) -> Iterator[NDArray[Any]]:
        chunks = backend_of(self._folder).map(self._read_chunk, self._numbers)
        for number, chunk in enumerate(chunks):
            yield chunk[: self._length - number * self.chunk_length]

    def take(self, positions: NDArray[np.integer[Any]]) -> NDArray[Any]:
        values = np.empty((len(positions), *self._entry_shape), self.dtype)
        numbers = positions // self.chunk_length
        order = numbers.argsort(stable=True)
        needed, counts = np.unique_counts(numbers)
        chunks = backend_of(self._folder).map(self._read_chunk, needed.tolist())
        for chunk, stop, count in zip(chunks, counts.cumsum(), counts, strict=True):
            some = order[stop - count : stop]
            values[some] = chunk[positions[some] % self.chunk_length]
        return values

    def salvage(self) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """All entries, and which are sound. Those of a damaged chunk are 0 or empty."""
        blank = "" if self.is_text else 0
        values, is_sound = np.full(self.shape, blank, self.dtype), np.zeros(self._length, bool)
        for place, chunk in self.chunks():
            if not isinstance(chunk, Damage):
                values[place], is_sound[place] = chunk, True
        return values, is_sound

    def chunks(self) -> Iterator[tuple[slice, NDArray[Any] | Damage]]:
        """The place of each, and its entries or what is wrong with it."""
        return backend_of(self._folder).map(self._try_chunk, self._numbers)

    def chunk_path(self, number: int) -> StorePath:
        return self._folder / _chunk_key(number, len(self.shape))

    def read_data(self, number: int) -> NDArray[np.uint8]:
        """Of a chunk, checked."""
        path = self.chunk_path(number)
        data = read_from_index(self._folder.parent, path)
        if self._watch:
            self._watch.check()
        return checked(data, path)

    def decode(self, data: NDArray[np.uint8], number: int) -> NDArray[Any]:
        try:
            if self.is_text:
                from numcodecs import VLenUTF8

                values = VLenUTF8().decode(data)
            else:
                values = np.frombuffer(data.data, self.dtype)
            return np.asarray(values).reshape(self.chunk_length, *self._entry_shape)
        except ValueError:
            raise Damage(
                self.chunk_path(number), "it does not hold what its metadata says"
            ) from None

    @property
    def _numbers(self) -> range:
        return range(-(-self._length // self.chunk_length))

    def _try_chunk(self, number: int) -> tuple[slice, NDArray[Any] | Damage]:
        start = number * self.chunk_length
        stop = min(start + self.chunk_length, self._length)
        try:
            return slice(start, stop), self._read_chunk(number)[: stop - start]
        except Damage as damage:
            return slice(start, stop), damage

    def _read_chunk(self, number: int) -> NDArray[Any]:
        return self.decode(self.read_data(number), number)
