"""The names, metadata and chunk encodings of a store. Nothing here reads or writes."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from distmfcc.store import StorePath, encoding

FORMAT = "distmfcc"
FORMAT_VERSION = 3
"""The latest. A store has the earliest that can describe it."""

METADATA = "zarr.json"
FEATURES = "features"
SHARDS = f"{FEATURES}/c"
WORK = "work"
INDEX_PREFIX = "index-"
SHARD = "0"
"""Its name in its folder."""

CHECKSUM_BYTES = 4

_INDEX_NAME = re.compile(rf"{INDEX_PREFIX}(\d+)")
_CHUNK_BYTES = 80 << 10
_CHUNKS_PER_SHARD = 256
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
_CHECKSUM = {"name": "crc32c"}

Json = dict[str, Any]
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Grid:
    """How the rows of `features` are cut into files (shards) and checksummed chunks."""

    dims: int
    chunk_rows: int
    shard_rows: int
    dtype: str

    @classmethod
    def for_dims(cls, dims: int, dtype: str = "float32") -> "Grid":
        if dtype not in get_args(encoding.Dtype):
            raise ValueError(f"a store cannot hold {dtype}")
        rows_that_fit = _CHUNK_BYTES // (dims * np.dtype(dtype).itemsize)
        chunk_rows = 1 << rows_that_fit.bit_length() - 1
        return cls(dims, chunk_rows, chunk_rows * _CHUNKS_PER_SHARD, dtype)

    @classmethod
    def from_metadata(cls, metadata: Json) -> "Grid":
        shard_rows, dims = chunk_shape(metadata)
        chunk_rows = metadata["codecs"][0]["configuration"]["chunk_shape"][0]
        return cls(dims, chunk_rows, shard_rows, metadata["data_type"])

    @cached_property
    def value_type(self) -> np.dtype[Any]:
        return np.dtype(self.dtype).newbyteorder("<")

    @cached_property
    def row_bytes(self) -> int:
        return self.dims * self.value_type.itemsize

    @cached_property
    def lead_rows(self) -> int:
        """How many lie before the `start` of each clip that has rows."""
        return encoding.lead_rows(self.dtype)

    @property
    def fill(self) -> float:
        """Pads a shard's last chunk. Only NaN can be told from a clip's values."""
        return 0 if self.dtype == "uint8" else np.nan

    @property
    def format_version(self) -> int:
        return 2 if self.dtype == "float32" else 3

    @property
    def chunk_bytes(self) -> int:
        """Without its checksum."""
        return self.chunk_rows * self.row_bytes

    @property
    def chunks_per_shard(self) -> int:
        return self.shard_rows // self.chunk_rows

    def extents(self, starts: Integers, lengths: Integers) -> tuple[Integers, Integers]:
        """The starts and lengths of these clips, with the rows that lie before them."""
        lead = self.lead_rows * (lengths > 0)
        return starts - lead, lengths + lead

    def shards_of(self, starts: Integers, lengths: Integers) -> set[int]:
        """The shards that hold rows of these clips."""
        starts, lengths = self.extents(starts, lengths)
        starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        first, last = starts // self.shard_rows, (starts + lengths - 1) // self.shard_rows
        spans = map(range, first[first < last], last[first < last] + 1)
        return set(np.unique(first).tolist()).union(*spans)

    def metadata(self, rows: int) -> Json:
        sharding = {
            "chunk_shape": [self.chunk_rows, self.dims],
            "codecs": [_LITTLE_ENDIAN, _CHECKSUM],
            "index_codecs": [_LITTLE_ENDIAN, _CHECKSUM],
            "index_location": "end",
        }
        return _array_metadata(
            dimensions={"row": (rows, self.shard_rows), "feature": (self.dims, self.dims)},
            data_type=self.dtype,
            fill_value="NaN" if np.isnan(self.fill) else self.fill,
            codecs=[{"name": "sharding_indexed", "configuration": sharding}],
        )


def shard_path(store: StorePath, shard: int) -> StorePath:
    return store / f"{SHARDS}/{shard}/{SHARD}"


def group_metadata(attributes: Json) -> Json:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def column_metadata(
    dimension: str, shape: tuple[int, ...], chunk_length: int, data_type: str
) -> Json:
    """An entry may be a row, with a value for each feature."""
    is_text = data_type == "string"
    codec = {"name": "vlen-utf8", "configuration": {}} if is_text else _LITTLE_ENDIAN
    dimensions = {dimension: (shape[0], chunk_length)}
    if shape[1:]:
        dimensions["feature"] = shape[1], shape[1]
    return _array_metadata(dimensions, data_type, "" if is_text else 0, [codec, _CHECKSUM])


def chunk_shape(metadata: Json) -> list[int]:
    return list(metadata["chunk_grid"]["configuration"]["chunk_shape"])


def checksum(data: bytes | NDArray[np.uint8]) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(CHECKSUM_BYTES, "little")


def index_number(name: str) -> int | None:
    """None unless it is the name of an index."""
    found = _INDEX_NAME.fullmatch(name)
    return int(found[1]) if found else None


def _array_metadata(
    dimensions: dict[str, tuple[int, int]], data_type: str, fill_value: object, codecs: list[Any]
) -> Json:
    """`dimensions` gives the length and the chunk length of each."""
    chunks = {"chunk_shape": [chunk for _, chunk in dimensions.values()]}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [length for length, _ in dimensions.values()],
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": chunks},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": fill_value,
        "codecs": codecs,
        "dimension_names": list(dimensions),
    }
