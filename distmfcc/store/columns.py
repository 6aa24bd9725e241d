"""The one-dimensional Zarr arrays of an index.

They are encoded here because tensorstore has no string arrays, and zarr-python imports CuPy.
"""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import VLenUTF8
from numpy.typing import NDArray

from distmfcc.store import layout

_CHUNK_LENGTH = 1 << 14


def id_hash(clip_id: str) -> int:
    return zlib.crc32(clip_id.encode(errors="surrogatepass"))


def id_hashes(ids: NDArray[Any]) -> NDArray[np.uint32]:
    """`id_hash` of each, with no Python between them."""
    hashes = np.empty(len(ids), np.uint32)
    for start in range(0, len(ids), _CHUNK_LENGTH):
        part = slice(start, start + _CHUNK_LENGTH)
        hashes[part] = list(map(zlib.crc32, map(str.encode, ids[part].tolist())))
    return hashes


def encode_column(values: NDArray[Any], dimension: str) -> Iterator[tuple[str, bytes]]:
    """The files of a column, by their path below it."""
    is_text = values.dtype.kind == "T"
    chunk_length = min(max(1, len(values)), _CHUNK_LENGTH)
    data_type = "string" if is_text else values.dtype.name
    metadata = layout.column_metadata(dimension, len(values), chunk_length, data_type)
    yield layout.METADATA, json.dumps(metadata).encode()
    for number, start in enumerate(range(0, len(values), chunk_length)):
        chunk = values[start : start + chunk_length]
        if len(chunk) < chunk_length:
            chunk = np.concatenate([chunk, np.zeros(chunk_length - len(chunk), chunk.dtype)])
        data = bytes(VLenUTF8().encode(chunk.astype(object))) if is_text else chunk.tobytes()
        yield f"c/{number}", data + layout.checksum(data)


class Column:
    """Reads a chunk when it is first needed, so that a large store opens at once."""

    def __init__(self, folder: Path) -> None:
        metadata = layout.read_json(folder / layout.METADATA)
        self._folder = folder
        self._length: int = metadata["shape"][0]
        [self._chunk_length] = layout.chunk_shape(metadata)
        self._dtype = np.dtype(metadata["data_type"].replace("string", "object"))
        self._chunks: dict[int, NDArray[Any]] = {}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        number, within = divmod(position, self._chunk_length)
        if number not in self._chunks:
            self._chunks[number] = self._read_chunk(number)
        return self._chunks[number].item(within)

    def read_all(self) -> NDArray[Any]:
        chunks = map(self._read_chunk, range(-(-self._length // self._chunk_length)))
        return np.concatenate([np.empty(0, self._dtype), *chunks])[: self._length]

    def _read_chunk(self, number: int) -> NDArray[Any]:
        path = self._folder / f"c/{number}"
        try:
            data = layout.verified(np.frombuffer(path.read_bytes(), np.uint8), path)
        except OSError as error:
            raise layout.damaged(path, error.strerror) from error
        if self._dtype.hasobject:
            return np.asarray(VLenUTF8().decode(data))
        return np.frombuffer(data.data, self._dtype)
