"""Tar shards: WebDataset's, NeMo's, and plain tars of a corpus."""

import codecs
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.locations import is_url, shown
from distmfcc.basics.packed import Packed
from distmfcc.errors import JobError
from distmfcc.sources.archives import Archive
from distmfcc.sources.archives.common import CLIPS_AT_A_TIME, with_roles
from distmfcc.sources.archives.tar_headers import MAX_TEXT_BYTES, TEXT
from distmfcc.sources.archives.tar_members import Members, extension_of, members_of, spelt
from distmfcc.sources.archives.tar_samples import Samples, audio_and_others, samples_of
from distmfcc.sources.entries import MAX_COLUMNS, Access, Entries, ReadOptions

_ALWAYS_TEXT = (b".txt", b".json")


def read(archives: list[Archive], options: ReadOptions) -> Iterator[Entries]:
    """An entry for each sample. One that lacks its audio has no bytes, and so fails on record."""
    for archive, found in zip(archives, members_of(archives), strict=True):
        samples = samples_of(found, options.columns.get("audio"))
        if not samples.ids:
            continue
        columns = with_roles(_columns(found, samples), options.columns, found.origin)
        if "id" in columns:
            ids = columns.pop("id")
            if len(empty := np.flatnonzero(np.diff(ids.offsets) == 1)):
                raise found.refusal(
                    samples.members[empty[0]],
                    f"its sample has no {options.columns['id']!r}. Leave out columns.id",
                )
        elif options.ids == "stem":
            ids = _packed([each.rpartition(b"/")[2] for each in samples.ids])
        else:
            ids = _packed(samples.ids)
        sizes = found.sizes[samples.members]
        sizes[samples.without_audio] = 0
        yield from _entries(archive, ids, found.offsets[samples.members], sizes, columns)


def members(archives: list[Archive]) -> Iterator[Entries]:
    """An entry for each audio member, under its full name less any `./`, with no columns."""
    for archive, found in zip(archives, members_of(archives), strict=True):
        audio, _ = audio_and_others(found)
        ids = _packed([found.name(member) for member in audio])
        yield from _entries(archive, ids, found.offsets[audio], found.sizes[audio], {})


def _entries(
    archive: Archive,
    ids: Packed,
    offsets: NDArray[np.int64],
    sizes: NDArray[np.int64],
    columns: Mapping[str, Packed],
) -> Iterator[Entries]:
    path = archive.location.encode(errors="surrogateescape") + b"\0"
    access = Access.REMOTE if is_url(archive.location) else Access.LOCAL
    for start in range(0, len(ids), CLIPS_AT_A_TIME):
        count = min(CLIPS_AT_A_TIME, len(ids) - start)
        yield Entries(
            shown(archive.location),
            ids.part(start, start + count),
            Packed(path * count, np.arange(count + 1) * len(path)),
            access=np.full(count, access, np.uint8),
            offsets=offsets[start : start + count],
            sizes=sizes[start : start + count],
            mtimes_ns=np.full(count, archive.mtime_ns, np.int64),
            columns={name: each.part(start, start + count) for name, each in columns.items()},
        )


def _packed(strings: list[bytes]) -> Packed:
    return Packed.from_data(spelt(b"\0".join([*strings, b""])).encode())


def _columns(found: Members, samples: Samples) -> dict[str, Packed]:
    """Of the fields that are text, and of the keys of those that are JSON objects."""
    by_name: dict[str, dict[bytes, bytes]] = {}
    for field, owned in sorted(samples.fields.items(), key=lambda each: each[0] == b".json"):
        texts = _texts(found, field, owned)
        if extension_of(field) == ".json":
            for key, values in _json_columns(found, field, owned, texts).items():
                by_name[f"{spelt(field[1:])}.{key}" if key in by_name else key] = values
        elif texts and field:
            by_name.setdefault(spelt(field[1:]).lower(), {}).update(texts)
        _refuse_many(found, by_name)
    return {
        name: _packed([values.get(each, b"") for each in samples.ids])
        for name, values in by_name.items()
    }


def _texts(found: Members, field: bytes, owned: dict[bytes, int]) -> dict[bytes, bytes]:
    """By id. A field with any binary member is left out whole."""
    texts = [found.texts[member] for member in owned.values()]
    if (found.kinds[list(owned.values())] != TEXT).any() or not _is_utf8(b"\0".join(texts)):
        if field.lower() not in _ALWAYS_TEXT:
            return {}
        raise found.refusal(
            next(
                m for m in owned.values() if found.kinds[m] != TEXT or not _is_utf8(found.texts[m])
            ),
            f"it is not UTF-8 text of at most {MAX_TEXT_BYTES >> 20} MiB. Pack it as such",
        )
    joined = b"\0".join(texts).replace(codecs.BOM_UTF8, b"").replace(b"\r\n", b"\n")
    return dict(zip(owned, map(bytes.strip, joined.split(b"\0")), strict=True))


def _is_utf8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True


def _json_columns(
    found: Members, field: bytes, owned: dict[bytes, int], texts: dict[bytes, bytes]
) -> dict[str, dict[bytes, bytes]]:
    columns: dict[str, dict[bytes, bytes]] = {}
    for owner, text in texts.items():
        try:
            value = json.loads(text.decode() or "{}")
            for key, item in (
                value.items() if isinstance(value, dict) else [(spelt(field[1:]), value)]
            ):
                columns.setdefault(key, {})[owner] = _as_text(item)
        except (ValueError, RecursionError) as error:
            problem = f"it is not valid JSON ({error}). Correct it, and pack again"
            raise found.refusal(owned[owner], problem) from None
        _refuse_many(found, columns)
    return columns


_to_json = json.JSONEncoder(ensure_ascii=False).encode


def _as_text(value: Any) -> bytes:
    if not isinstance(value, str):
        value = (
            "" if value is None else repr(value) if type(value) in (int, float) else _to_json(value)
        )
    return bytes(value.replace("\0", "\\x00").encode(errors="backslashreplace"))


def _refuse_many(found: Members, columns: Mapping[str, object]) -> None:
    if len(columns) > MAX_COLUMNS:
        raise JobError(
            f"input: the samples of {found.origin} have over {MAX_COLUMNS} different fields and "
            "JSON keys. Pack them with fewer."
        )
