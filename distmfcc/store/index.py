"""An index in memory: all that a store says of its clips, apart from their rows."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.packed import Packed
from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.columns import Column, encode_column, id_hashes
from distmfcc.store.damage import failure
from distmfcc.store.opening import index_attributes

Columns = dict[str, Any]
"""Arrays, or `Packed` strings, of one length."""

PLACE_COLUMNS = ("start", "length", "samples")
BASIC_COLUMNS = ("id", *PLACE_COLUMNS, "failed_id", "failed_reason")
"""Every index has them."""

_PLAIN_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")
_OWN_NAMES = re.compile(
    r"id|start|length|samples|variant|mean|variance|clip|group|feature|failure"
    r"|(source|cmvn|hash|failed|column)(_.*)?"
)


@dataclass
class Summary:
    """A store's statistics."""

    frames: int
    """That `features` were gathered from."""
    features: Columns
    cmvn_groups: Columns


class Input(NamedTuple):
    """The `input` of a job that has written to the store."""

    locations: list[str]
    """Empty in a store from before 0.5.0."""
    fingerprint: str
    """Of its listing, when that job last ran."""


class Failure(NamedTuple):
    reason: str
    source: str = ""
    input: int = 0


@dataclass
class Index:
    clips: Columns
    inputs: list[Input] = field(default_factory=list)
    failures: dict[str, Failure] = field(default_factory=dict)
    statistics: Summary | None = None
    carried: dict[str, str] = field(default_factory=dict)
    """The key in `clips` of each of the input's own columns."""

    @classmethod
    def empty(cls) -> "Index":
        return cls({"id": Packed.of([])} | dict.fromkeys(PLACE_COLUMNS, np.empty(0, np.int64)))

    @classmethod
    def read(
        cls, folder: StorePath, values_of: Callable[[str, Column], Any] | None = None
    ) -> "Index":
        """`values_of` takes a column's name, and replaces reading all of it."""
        attributes = index_attributes(folder)
        groups: dict[str, Columns] = defaultdict(dict)
        try:
            names = {name for name in backend_of(folder).names(folder) if "." not in name}
        except OSError as error:
            raise failure(folder, error) from error
        carried = attributes.get("columns", {})
        inputs = [Input(**each) for each in attributes.get("inputs", [])]
        for name in sorted({*names, *BASIC_COLUMNS, *promised_columns(attributes)}):
            column = Column(folder / name)
            values = values_of(name, column) if values_of else column.read_all()
            groups[column.dimension][name] = Packed.of(values) if values.dtype.hasobject else values
        inputs = inputs or [Input([], attributes.get("fingerprint", ""))]
        index = cls(groups["clip"], inputs, _failures(groups["failure"]), carried=carried)
        if (frames := attributes.get("statistics_frames")) is not None:
            index.statistics = Summary(frames, groups["feature"], groups["group"])
        return index

    def __len__(self) -> int:
        return len(self.clips["id"])

    @property
    def input_numbers(self) -> NDArray[np.int64]:
        """Of each clip."""
        return np.broadcast_to(self.clips.get("source_input", 0), len(self))

    def with_merged_inputs(self, numbers: list[int]) -> "Index":
        """The first of these takes the clips and failures of the others."""
        kept = [number for number in range(len(self.inputs)) if number not in numbers[1:]]
        new = [kept.index(at if at in kept else numbers[0]) for at in range(len(self.inputs))]
        return replace(
            self,
            clips=self.clips | {"source_input": np.array(new)[self.input_numbers]},
            inputs=[self.inputs[number] for number in kept],
            failures={
                key: each._replace(input=new[each.input]) for key, each in self.failures.items()
            },
        )

    def texts(self) -> Columns:
        """The input's own columns and the speakers, by their own names."""
        keys = {"speaker": "speaker"} | self.carried
        return {name: self.clips[key] for name, key in keys.items() if key in self.clips}

    def carry(self, name: str, values: Packed) -> None:
        """A column keeps its name, unless that is taken or could not name a folder everywhere."""
        is_free = _PLAIN_NAME.fullmatch(name) and not _OWN_NAMES.fullmatch(name)
        self.carried[name] = name if is_free else f"column_{len(self.carried)}"
        self.clips[self.carried[name]] = values

    def files(self, rows: int) -> Iterator[tuple[str, bytes]]:
        """By their path below the index's folder. Neither it nor an earlier one passes `rows`."""
        ids = self.clips["id"]
        # With its position below each hash, NumPy's fastest sort is stable too.
        ranked = id_hashes(ids).astype(np.uint64) << 32 | np.arange(len(ids), dtype=np.uint32)
        ranked.sort()
        inputs, failed = [each._asdict() for each in self.inputs], self.failures.values()
        attributes: layout.Json = {"inputs": inputs, "columns": self.carried, "rows": rows}
        attributes["fingerprint"] = "".join(each.fingerprint for each in self.inputs)
        groups: dict[str, Columns] = {
            "clip": self.clips,
            "hash_rank": {
                "hash": (ranked >> 32).astype(np.uint32),
                "hash_position": (ranked & 0xFFFFFFFF).astype(np.int64),
            },
            "failure": {
                "failed_id": Packed.of(self.failures),
                "failed_reason": Packed.of(each.reason for each in failed),
                "failed_source": Packed.of(each.source for each in failed),
                "failed_input": np.array([each.input for each in failed], np.int64),
            },
        }
        if self.statistics:
            attributes["statistics_frames"] = self.statistics.frames
            groups |= {"feature": self.statistics.features, "group": self.statistics.cmvn_groups}
        yield layout.METADATA, json.dumps(layout.group_metadata(attributes)).encode()
        for dimension, columns in groups.items():
            for name, values in columns.items():
                for path, content in encode_column(values, dimension):
                    yield f"{name}/{path}", content


def promised_columns(attributes: layout.Json) -> set[str]:
    """The further columns of clips that an index with these attributes must have."""
    carried = set(attributes.get("columns", {}).values())
    return carried | {"source_input"} if len(attributes.get("inputs", ())) > 1 else carried


def _failures(columns: Columns) -> dict[str, Failure]:
    """Stores from before 0.5.0 have only ids and reasons."""
    names = [name for name in ("failed_reason", "failed_source") if name in columns]
    fields: list[Any] = [map(bytes.decode, columns[name]) for name in names]
    fields += [columns["failed_input"].tolist()] if "failed_input" in columns else []
    return dict(zip(map(bytes.decode, columns["failed_id"]), map(Failure, *fields), strict=True))


def joined(first: Columns, second: Columns) -> Columns:
    return {
        name: values + second[name]
        if isinstance(values, Packed)
        else np.concatenate([values, second[name]])
        for name, values in first.items()
    }


def taken(columns: Columns, entries: NDArray[np.int64]) -> Columns:
    return {
        name: values.take(entries) if isinstance(values, Packed) else values[entries]
        for name, values in columns.items()
    }
