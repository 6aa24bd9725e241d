"""Asks a place what it holds: a store's attributes, its metadata and its shards."""

import json
from collections.abc import Iterator

from distmfcc.errors import StoreError
from distmfcc.remote import Url
from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.damage import failure, making_sense_of, read_file

_ALWAYS = {"format_version", "library_version", "options"}


class NotAStore(StoreError):
    """Or not a finished one, or one of a later format."""


def has_metadata(folder: StorePath) -> bool:
    try:
        return backend_of(folder).is_file(folder / layout.METADATA)
    except OSError as error:
        if isinstance(folder, Url):
            raise failure(folder, error) from error
        raise


def read_json(path: StorePath) -> layout.Json:
    content = read_file(path)
    with making_sense_of(path):
        return dict(json.loads(content))


def read_attributes(store: StorePath) -> layout.Json | None:
    """The attributes of the distmfcc store at this path, or None if it is anything else."""
    if not has_metadata(store):
        return None
    attributes = read_json(store / layout.METADATA).get("attributes")
    if not isinstance(attributes, dict) or attributes.get("format") != layout.FORMAT:
        return None
    with making_sense_of(store / layout.METADATA):
        if attributes["format_version"] > layout.FORMAT_VERSION:
            raise NotAStore(
                f"{store} has format {attributes['format_version']}, from distmfcc "
                f"{attributes['library_version']}. Upgrade distmfcc to use it."
            )
        if _ALWAYS - set(attributes):
            raise ValueError
    return attributes


def current_index(store: StorePath) -> StorePath:
    """Of a finished store."""
    return store / str(read_json(store / layout.METADATA)["attributes"]["index"])


def stored_shards(store: StorePath) -> Iterator[int]:
    names = backend_of(store).folders_with(store / layout.SHARDS, layout.SHARD)
    return map(int, filter(str.isdecimal, names))
