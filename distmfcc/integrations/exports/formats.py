"""Chooses an export's format, and runs its writer."""

import os
from importlib import import_module
from pathlib import Path

from distmfcc.errors import JobError
from distmfcc.integrations.exports.common import Exported
from distmfcc.integrations.staging import local_path
from distmfcc.store.table import StoreLike, Table
from distmfcc.validation import did_you_mean

_WRITERS = {"lhotse": "cuts", "kaldi": "arks", "npy": "arrays"}
_ENDINGS = {".jsonl": "lhotse", ".jsonl.gz": "lhotse", ".ark": "kaldi", ".scp": "kaldi"}
_OTHER_FILES = (".npy", ".npz", ".json", ".gz", ".yaml", ".yml")
_OUTPUTS = {
    "lhotse": "a folder, or a name that ends in .jsonl.gz or .jsonl",
    "kaldi": "a folder, or a name that ends in .ark or .scp",
    "npy": "a folder, since each clip gets a file",
}


def export(
    store: StoreLike, output: str | os.PathLike[str], to: str | None = None, overwrite: bool = False
) -> Exported:
    """Writes a store, or a subset of one, for `lhotse`, for `kaldi`, or as `npy` files.

    `to` may be left out if the output's name says it. Raises JobError before any work, StoreError
    if the store cannot be read, and RunError if the output cannot be written.
    """
    path = local_path(output)
    to, file = _format_and_file(path, to)
    writer = import_module(f"distmfcc.integrations.exports.{_WRITERS[to]}")
    done: Exported = writer.write(Table(store), path.parent if file else path, file, overwrite)
    return done


def _format_and_file(path: Path, to: str | None) -> tuple[str, str | None]:
    """No file's name, if the path is a folder's."""
    name = "" if os.path.isdir(path) else path.name.lower()
    implied = next((kind for ending, kind in _ENDINGS.items() if name.endswith(ending)), None)
    to = implied if to is None else to.strip().lower()
    if to is None:
        raise JobError(f"to: the name of {path} does not say. Add --to lhotse, kaldi or npy.")
    if to not in _WRITERS:
        raise JobError(f"to: there is no format {to!r}. {did_you_mean(to, _WRITERS)}")
    if implied != to and name.endswith((*_ENDINGS, *_OTHER_FILES)):
        raise JobError(f"output: {path.name} is no name for --to {to}. Give {_OUTPUTS[to]}.")
    return to, path.name if implied else None
