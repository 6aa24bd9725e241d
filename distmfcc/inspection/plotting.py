"""`distmfcc plot`: a picture of a clip, or of the corpus. It needs no display."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from distmfcc.basics.importing import needing_extra
from distmfcc.errors import JobError
from distmfcc.integrations.staging import local_path, staged
from distmfcc.store.reader import Store
from distmfcc.store.table import StoreLike, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SOFTWARE = "distmfcc plot"


def plot(
    store: StoreLike,
    clip: int | str | None = None,
    output: str | os.PathLike[str] | None = None,
    start: float | None = None,
    end: float | None = None,
    overwrite: bool = False,
) -> "Figure":
    """A clip, by id or position, from `start` to `end` seconds; with no clip, the whole corpus.

    With an `output`, it is saved as a PNG. That replaces another file than one of these pictures
    only with `overwrite`. Raises JobError before any work.
    """
    path = None if output is None else local_path(output)
    if path and path.suffix.lower() != ".png":
        raise JobError(f"output: {path} is no name for a PNG. Let it end in .png.")
    if clip is None and (start, end) != (None, None):
        raise JobError("start and end: they choose a part of one clip. Give its id.")
    table = Table(store)
    position = None if clip is None else _position(table.store, clip)
    with needing_extra("plot"):
        from distmfcc.inspection import clip_picture, corpus_picture, drawing

    with drawing.own_style():
        if position is None:
            figure = corpus_picture.draw(table)
        else:
            figure = clip_picture.draw(table, position, start or 0, end)
        if path:
            may_replace = overwrite or _is_ours(path)
            with staged(table.store.path, path.parent, [path.name], may_replace) as stage:
                figure.savefig(stage / path.name, format="png", metadata={"Software": _SOFTWARE})
    return figure


def _position(store: Store, clip: int | str) -> int:
    """Digits that are no clip's id are a position."""
    if isinstance(clip, str):
        if clip in store:
            return store.position(clip)
        if reason := store.failures.get(clip):
            raise JobError(f"id: {clip} failed, and has no features: {reason}.")
    with suppress(ValueError):
        if -len(store) <= int(clip) < len(store):
            return int(clip) % len(store)
    if not len(store):
        raise JobError(f"id: {store.path} has no clips.")
    raise JobError(
        f"id: {store.path} has no clip {clip}. Give an id, such as {store.id_at(0)}, or a position "
        f"from 0 to {len(store) - 1}."
    )


def _is_ours(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    with suppress(OSError), path.open("rb") as file:
        return f"tEXtSoftware\0{_SOFTWARE}".encode() in file.read(256)
    return False
