"""JSON objects, one a line or all in one array, and their values as text."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, starmap
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow.compute as pc

from distmfcc.basics.importing import without_collections
from distmfcc.errors import JobError
from distmfcc.processes.children import map_apart
from distmfcc.sources.entries import MAX_COLUMNS
from distmfcc.sources.manifests.rows import Rows, Strings, strings
from distmfcc.sources.manifests.text import (
    HEAD_CHARACTERS,
    LONGEST_LINE,
    Block,
    line_error,
    read_blocks,
    read_head,
)

_Result = TypeVar("_Result")

_ARRAY = re.compile(r"\s*\[\s*[{\]]")
_RECORDS_AT_ONCE = 10_000
_NOTHING = type(None)


def is_json(head: Block) -> bool:
    return bool(re.match(r'\s*\{\s*["\'}]', head.text) or _ARRAY.match(head.text))


def read_records(location: str, shape: Any) -> Iterator[tuple[Rows, list[Any]]]:
    for rows, texts in _read_texts(location):
        yield rows, _decoded(rows, texts, shape)


def convert_records(
    location: str, shape: Any, convert: Callable[[Rows, list[Any]], _Result]
) -> Iterator[_Result]:
    """A large file is shared among several processes, so `convert` must pickle."""
    if _ARRAY.match(read_head(location).text):
        return starmap(convert, read_records(location, shape))
    return chain.from_iterable(
        map_apart(partial(_converted, shape, convert), read_blocks(location))
    )


def first_record(location: str) -> dict[str, Any]:
    """Empty if there is none."""
    for rows, texts in _read_texts(location, HEAD_CHARACTERS):
        return dict(_decode(rows, 0, texts[0], msgspec.json.Decoder(dict[str, Any])))
    return {}


def as_text(values: Sequence[Any]) -> Strings:
    """Strings as they are, null as nothing, and anything else as JSON."""
    kinds = set(map(type, values))
    if kinds <= {str, _NOTHING}:
        return strings(values).fill_null("")
    if kinds <= {int, float, bool}:
        return pc.split_pattern(strings([msgspec.json.encode(values)[1:-1]]), ",").flatten()
    return strings([text_of(value) for value in values])


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else msgspec.json.encode(value).decode()


def field_names(rows: Rows, records: Sequence[Iterable[str]], known: dict[str, None]) -> list[str]:
    """Those of these records. `known` gathers those of the whole manifest, to hold the limit."""
    names = dict.fromkeys(chain.from_iterable(records))
    known |= names
    if len(known) > MAX_COLUMNS:
        extra = list(known)[MAX_COLUMNS]
        rows.refuse(
            [extra in record for record in records],
            f"with it, the manifest has over {MAX_COLUMNS} different fields. Leave some out.",
        )
    return list(names)


def _read_texts(location: str, size: int | None = None) -> Iterator[tuple[Rows, list[Any]]]:
    blocks = read_blocks(location, size)
    for block in blocks:
        if block.first_line == 1 and _ARRAY.match(block.text):
            yield from _split_array(block.origin, chain([block], blocks))
            return
        yield from _split_lines(block)


def _split_lines(block: Block) -> Iterator[tuple[Rows, list[str]]]:
    lines = list(map(str.strip, block.text.split("\n")))
    kept = np.flatnonzero(np.fromiter(map(len, lines), np.int64, len(lines)))
    if len(kept):
        yield Rows(block.origin, block.first_line + kept), list(filter(None, lines))


def _converted(shape: Any, convert: Callable[..., _Result], block: Block) -> list[_Result]:
    with without_collections():
        return [convert(rows, _decoded(rows, texts, shape)) for rows, texts in _split_lines(block)]


def _decoded(rows: Rows, texts: list[Any], shape: Any) -> list[Any]:
    decoder = msgspec.json.Decoder(shape, strict=False)
    try:
        with without_collections():
            return list(map(decoder.decode, texts))
    except (msgspec.DecodeError, RecursionError):
        return [_decode(rows, row, text, decoder) for row, text in enumerate(texts)]


def _split_array(origin: str, blocks: Iterable[Block]) -> Iterator[tuple[Rows, list[Any]]]:
    data = bytearray()
    for block in blocks:
        data += block.text.encode()
        if len(data) > LONGEST_LINE:
            raise JobError(
                f"input: {origin} is one JSON array of over {LONGEST_LINE >> 20} MiB. "
                "Save it as .jsonl, with an object on each line."
            )
    try:
        items = msgspec.json.decode(data, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        place = re.search(r"\(byte (\d+)\)", str(error))
        line = 1 + data.count(b"\n", 0, int(place[1]) if place else len(data.rstrip()))
        raise line_error(origin, line, _problem(error)) from None
    lines, line, end = [], 1, 0
    for item in map(bytes, items):
        start = data.index(item, end)
        lines.append(line := line + data.count(b"\n", end, start))
        line, end = line + item.count(b"\n"), start + len(item)
    for start in range(0, len(items), _RECORDS_AT_ONCE):
        part = slice(start, start + _RECORDS_AT_ONCE)
        yield Rows(origin, np.array(lines[part])), list(map(bytes, items[part]))


def _decode(rows: Rows, row: int, text: str | bytes, decoder: msgspec.json.Decoder[Any]) -> Any:
    """Python writes NaN for a missing value, and reads it back, though JSON has no such word."""
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_finite)
        return decoder.decode(msgspec.json.encode(value))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise rows.error(row, _problem(error)) from None


def _finite(word: str) -> float | str | None:
    number = float(word)
    return None if math.isnan(number) else word if math.isinf(number) else number


def _problem(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "its JSON is nested too deeply. Leave out the field that is."
    if isinstance(error, UnicodeError):
        return "it has half of a Unicode surrogate pair. Correct that \\u escape."
    if isinstance(error, msgspec.ValidationError):
        return f"it does not fit the format ({error}). Correct the line."
    if isinstance(error, json.JSONDecodeError):
        error = ValueError(f"{error.msg.removesuffix(' at')} at column {error.colno}")
    return f"it is not valid JSON ({error}). Write one whole object on each line."
