"""Finds a finished store and its index. Their metadata has no checksum, so none is trusted."""

import json
import os
import re
from pathlib import Path

from distmfcc.basics.locations import is_url
from distmfcc.errors import StoreError
from distmfcc.remote import Url
from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.contents import NotAStore, has_metadata, read_attributes
from distmfcc.store.damage import Damage, failure, making_sense_of, read_file

PER_CLIP = ("clip", "hash_rank")
"""The dimensions of the columns that have an entry for each clip."""
CMVN_COLUMNS = ("cmvn_group", "cmvn_shift", "cmvn_scale")
"""Those that reading needs."""

_ARRAY_NAME = re.compile(r"[a-z0-9_]+")


def place_of(path: str | os.PathLike[str] | Url) -> StorePath:
    if isinstance(path, Url):
        return path
    if not (isinstance(path, str) and is_url(path)):
        return Path(path).expanduser().absolute()
    try:
        return Url(path)
    except ValueError as error:
        raise NotAStore(f"The store cannot be opened: {error}.") from None


def finished_attributes(store: StorePath) -> layout.Json:
    path = store / layout.METADATA
    with making_sense_of(path):
        attributes = _attributes(store)
        if attributes is None:
            state = "is not a distmfcc store" if _may_exist(store) else "does not exist"
            raise NotAStore(f"{store} {state}. Give the `output` of a finished job.")
        if "index" not in attributes:
            raise NotAStore(
                f"{store} is not finished. Wait for its job; if that has stopped, run the "
                "same command again."
            )
        has_options = isinstance(attributes["options"]["features"], dict)
        if not has_options or layout.index_number(attributes["index"]) is None:
            raise ValueError
    return attributes


def index_attributes(index: StorePath) -> layout.Json:
    path = index / layout.METADATA
    with making_sense_of(path):
        attributes = dict(json.loads(read_from_index(index, path))["attributes"])
        if not all(map(_ARRAY_NAME.fullmatch, attributes.get("columns", {}).values())):
            raise ValueError
    return attributes


def column_names(index: StorePath) -> list[str]:
    try:
        names = backend_of(index).names(index)
    except OSError as error:
        raise failure(index, error) from error
    if layout.METADATA not in names:
        _check_not_deleted(index)
    return sorted(filter(_ARRAY_NAME.fullmatch, names))


def has_column(index: StorePath, name: str) -> bool:
    try:
        is_there = backend_of(index).exists(index / name)
    except OSError:  # a forked process can read a bucket, but cannot list it
        is_there = has_metadata(index / name)
    if not is_there:
        index_attributes(index)  # it may be the whole index that has gone
    return is_there


def is_normalised_on_reading(index: StorePath, options: layout.Json) -> bool:
    """Where the option is missing, as in format 1, or makes no sense, the index decides."""
    scope = options["features"].get("cmvn_scope")
    if scope in ("utterance", "sliding", "speaker", "global"):
        return scope in ("speaker", "global")
    return has_column(index, CMVN_COLUMNS[0])


def read_from_index(index: StorePath, path: StorePath) -> bytes:
    try:
        return read_file(path)
    except Damage:
        _check_not_deleted(index)
        raise


def _check_not_deleted(index: StorePath) -> None:
    """An index that is gone, and that the store no longer names, is not damage."""
    if _may_exist(index / layout.METADATA):
        return
    if (_attributes(index.parent) or {}).get("index") != index.name:
        raise StoreError(
            f"{index} has been deleted since the store was opened. Open the store again."
        ) from None


def _attributes(store: StorePath) -> layout.Json | None:
    try:
        return read_attributes(store)
    except OSError as error:
        raise failure(store / layout.METADATA, error) from error


def _may_exist(path: StorePath) -> bool:
    try:
        return backend_of(path).exists(path)
    except OSError:
        return True
