"""Everything about a Parquet file's rows but their audio."""

import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distmfcc.basics.locations import is_url, shown
from distmfcc.errors import JobError
from distmfcc.sources.archives import Archive
from distmfcc.sources.archives.common import named
from distmfcc.sources.archives.parquet_audio import AudioColumn, cause_of, is_system_fault, opened

MAX_VALUES_A_ROW = 1000

_TEXT = pa.large_string()
_LEAST_AUDIO_BYTES = 44


class Rows(NamedTuple):
    archive: Archive
    audio: str
    """The name of that column."""
    sizes: NDArray[np.int64]
    is_tied: NDArray[np.bool_]
    is_outside: NDArray[np.bool_]
    """Whether it has a path in place of bytes."""
    paths: Any
    """Arrow strings, as are the columns. None if the audio is plain bytes."""
    columns: dict[str, Any]


def rows_of(archive: Archive, wanted: str | None) -> Rows:
    try:
        with opened(archive.location) as (file, _):
            return _rows(archive, file, _audio_name(file.schema_arrow, wanted, archive))
    except (OSError, pa.ArrowException, UnicodeError) as error:
        way_out = "Copy or download it again; in a Git clone, run `git lfs pull`"
        raise JobError(
            f"input: {shown(archive.location)} cannot be read as Parquet: {cause_of(error)}. "
            f"{'Check the path, and try again' if is_system_fault(error) else way_out}."
        ) from error


def _rows(archive: Archive, file: Any, name: str) -> Rows:
    audio = AudioColumn(file, name)
    has_paths = _has(file.schema_arrow.field(name).type, "path")
    names = _small_columns(file, name)
    wanted, groups = names + [f"{name}.path"] * has_paths, range(file.num_row_groups)
    if is_url(archive.location) and groups:  # one row group's small columns can share a request
        table = pa.concat_tables(file.read_row_group(group, wanted, False) for group in groups)
    else:
        table = file.read(wanted, use_threads=False)
    table.validate(full=True)
    paths = _as_text(pc.struct_field(table[name], "path")) if has_paths else None

    counts = np.diff(audio.bounds)
    chunks = [audio.chunk(group) for group in range(len(counts))]
    sizes = np.array([chunk.total_uncompressed_size for chunk in chunks], np.int64)
    sizes = np.maximum(sizes // np.maximum(counts, 1), 1)
    is_tied, is_outside = np.ones(audio.bounds[-1], bool), np.zeros(audio.bounds[-1], bool)
    is_tied[audio.bounds[:-1][counts > 0]] = False
    if paths is not None:
        for group, chunk in enumerate(chunks):
            if counts[group] and _may_have_nulls(chunk, sizes[group]):
                nulls = [np.asarray(each.is_null()) for each in audio.batches(group)]
                is_outside[audio.bounds[group] : audio.bounds[group + 1]] = np.concatenate(nulls)
        if is_outside.any():
            is_outside &= np.asarray(pc.not_equal(paths.fill_null(""), ""))
    columns = {each: _as_text(table[each]) for each in names}
    return Rows(archive, name, np.repeat(sizes, counts), is_tied, is_outside, paths, columns)


def _may_have_nulls(chunk: Any, bytes_a_row: int) -> bool:
    statistics = chunk.statistics
    if statistics is not None and statistics.has_null_count:
        return bool(statistics.null_count)
    return bytes_a_row < _LEAST_AUDIO_BYTES


def _audio_name(schema: Any, wanted: str | None, archive: Archive) -> str:
    origin = shown(archive.location)
    if len(set(schema.names)) < len(schema):
        raise JobError(f"input: {origin} has two columns of one name. Rename one.")
    embedded = [each.name for each in schema if _has(each.type, "bytes")]
    plain = [each.name for each in schema if _is_binary(each.type)]
    decoded = [each.name for each in schema if _has(each.type, "array")]
    if name := named(wanted or "audio", embedded + plain + decoded):
        found = [name]
    else:
        found = [] if wanted else embedded or plain or decoded[:1]
    if len(found) > 1:
        raise JobError(
            f"input: several columns of {origin} may be the audio: {', '.join(found)}. "
            f"Choose one, as in `columns: {{audio: {found[0]}}}`."
        )
    if not found:
        option, which = ("columns.audio", f" {wanted!r}") if wanted else ("input", "")
        raise JobError(
            f"{option}: {origin} has no column{which} with the bytes of audio files. It has: "
            f"{', '.join(schema.names)}. If it only names files, save it as CSV."
        )
    if found[0] not in embedded + plain:
        raise JobError(
            f"input: the column {found[0]!r} of {origin} holds decoded samples, not audio files. "
            "Cast it to datasets.Audio() and save it again."
        )
    if "#" in found[0]:
        raise JobError(f"input: the audio column {found[0]!r} of {origin} has a #. Rename it.")
    return str(found[0])


def _has(kind: Any, child: str) -> bool:
    return bool(pa.types.is_struct(kind) and kind.get_field_index(child) >= 0)


def _is_binary(kind: Any) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_binary(kind.value_type)
    is_fixed = pa.types.is_fixed_size_binary(kind)
    return is_fixed or kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _holds_binary(kind: Any) -> bool:
    return _is_binary(kind) or any(
        _holds_binary(kind.field(i).type) for i in range(kind.num_fields)
    )


def _small_columns(file: Any, audio: str) -> list[str]:
    """Those that hold neither bytes nor long arrays."""
    metadata = file.metadata
    values = {
        each.name: 0
        for each in file.schema_arrow
        if each.name != audio and not _holds_binary(each.type)
    }
    for leaf, path in enumerate(file.reader.column_paths):
        if path[0] in values and len(path) > 1:
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            values[path[0]] += sum(group.column(leaf).num_values for group in groups)
    return [name for name, count in values.items() if count <= MAX_VALUES_A_ROW * metadata.num_rows]


def _as_text(column: Any) -> Any:
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
        values = column.to_pylist()
        texts = [each if each is None or isinstance(each, str) else encode(each) for each in values]
        return pa.array(texts, _TEXT)
    return column.cast(_TEXT).combine_chunks()
