"""Manifests and archives, as far as their names tell."""

import os
import re
from typing import Literal, NamedTuple

from distmfcc.basics.locations import shown

Format = Literal["auto", "folder", "kaldi", "lhotse", "nemo", "csv", "list", "tar", "parquet"]

_ARCHIVES = {".tar": "tar", ".tar.gz": "tar", ".tgz": "tar", ".parquet": "parquet"}
MANIFEST = re.compile(r"\.(jsonl?|csv|tsv|txt|scp|list|lst)(\.gz)?$", re.IGNORECASE)
KALDI_LIST, NEMO_TARRED = "wav.scp", "tarred_audio_manifest.json"


class Document(NamedTuple):
    location: str
    format: str
    """`auto` for a manifest whose first lines must tell."""


def archive_format(name: str) -> str | None:
    return next((kind for end, kind in _ARCHIVES.items() if name.lower().endswith(end)), None)


def document_at(location: str, format: str) -> Document:
    """An archive stays one beside a manifest of any format."""
    by_name = archive_format(shown(location))
    return Document(location, by_name if by_name and format not in _ARCHIVES.values() else format)


def extension_of(name: str) -> str:
    return os.path.splitext(name)[1].lower() or "no extension"
