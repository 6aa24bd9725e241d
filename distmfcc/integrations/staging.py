"""Puts finished files in a user's folder, and nothing else: no half of one, and over nothing."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import product, takewhile
from pathlib import Path

from distmfcc.basics.locations import is_url, shown
from distmfcc.errors import JobError, RunError
from distmfcc.store import LOCK, PARTIAL, StorePath, disk_lock
from distmfcc.store.disk import Disk

ARRAY_SUFFIX = ".npy"


def local_path(output: str | os.PathLike[str]) -> Path:
    text = os.fspath(output)
    if is_url(text):
        raise JobError(f"output: {shown(text)} is a URL. Give a local path, and upload from there.")
    if not text:
        raise JobError("output: it is empty. Give a path.")
    return Path(text).expanduser().absolute()


@contextmanager
def staged(
    store: StorePath,
    folder: Path,
    names: Sequence[str],
    overwrite: bool,
    inputs: Sequence[str] = (),
) -> Iterator[Path]:
    """Gives a hidden folder to write `names` in, and then moves them to `folder`.

    The last name says that the others are whole: it is the first to go, and the last to come.
    Nothing of `inputs` is replaced.
    """
    stage = folder / f".{names[-1][:50]}{PARTIAL}"
    with ExitStack() as stack:
        try:
            _check_outside(store, folder)
            _check_no_input(inputs, folder, names)
            _check_free(folder, names, overwrite)
            new = list(takewhile(lambda each: not os.path.lexists(each), [stage, *stage.parents]))
            stack.callback(_remove_if_empty, [stage, *new])
            if stage.is_symlink():
                raise JobError(f"output: {stage} is a link. Remove it.")
            stage.mkdir(parents=True, exist_ok=True)
            stack.enter_context(disk_lock.held(stage))
            _clear(stage)  # after a kill
        except BlockingIOError:
            raise JobError(
                f"output: another process is writing {folder / names[-1]}. Wait for it."
            ) from None
        except OSError as error:
            raise JobError(
                f"output: {folder} cannot be used: {error.strerror}. Choose another."
            ) from error
        try:
            stack.callback(_clear, stage)
            yield stage
            _sync([stage / name for name in names])
            _check_free(folder, names, overwrite)
            _move(stage, folder, names)
        except OSError as error:
            raise RunError(
                f"Cannot write to {folder}: {error.strerror or error}. Check the free space and "
                "the permissions, then run the same command again."
            ) from error


def _check_outside(store: StorePath, folder: Path) -> None:
    real = Path(os.path.realpath(folder))
    above = filter(os.path.exists, [real, *real.parents])
    if isinstance(store, Path) and any(map(store.samefile, above)):
        raise JobError(f"output: {folder} lies within the store. Choose a place outside it.")


def _check_no_input(inputs: Sequence[str], folder: Path, names: Sequence[str]) -> None:
    real = Path(os.path.realpath(folder))
    taken = list(filter(os.path.lexists, (real / name for name in names)))
    for location, path in product(inputs, taken):
        if not is_url(location) and _is_part_of(Path(location), path):
            raise JobError(
                f"output: {folder / path.name} belongs to the store's input, {location}, and is "
                "never replaced. Choose an output outside that."
            )


def _is_part_of(given: Path, path: Path) -> bool:
    """`given` is a folder, a file, a link to either, or a glob. `path`'s folder is resolved."""
    folder = Path(os.path.realpath(given.parent))
    # Any file of a Kaldi data directory stands for all of them.
    is_kaldi = given.name.lower().endswith((".scp", ".scp.gz")) or any(folder.glob("wav.scp*"))
    if is_kaldi and path.parent == folder and not given.is_dir():
        return True
    forms = str(folder / given.name), os.path.realpath(given)
    places = product([path, *path.parents], forms)
    return any(str(place) == form or place.match(form) for place, form in places)


def _check_free(folder: Path, names: Sequence[str], overwrite: bool) -> None:
    for path in filter(os.path.lexists, (folder / name for name in reversed(names))):
        if not overwrite:
            raise JobError(f"output: {path} exists. Choose another output, or pass --overwrite.")
        if _is_folder(path) and (other := next(_other_than_arrays(path), None)):
            raise JobError(
                f"output: replacing {path} would delete {other}, which no export made. "
                "Move that, or choose another output."
            )


def _other_than_arrays(folder: Path) -> Iterator[str]:
    for parent, _, files in os.walk(folder):
        yield from (f"{parent}/{name}" for name in files if not name.endswith(ARRAY_SUFFIX))


def _sync(paths: list[Path]) -> None:
    if any(map(_is_folder, paths)):
        os.sync()  # once, and not for each of a million files
    else:
        Disk().sync(*paths)


def _move(stage: Path, folder: Path, names: Sequence[str]) -> None:
    """A link in the way is replaced, and never followed."""
    for number, name in enumerate(reversed(names)):
        with suppress(FileNotFoundError):
            os.rename(folder / name, stage / f".replaced-{number}")
    for name in names:
        Disk().sync(folder)
        os.rename(stage / name, folder / name)
    Disk().sync(folder)


def _clear(stage: Path) -> None:
    for path in stage.iterdir():
        if _is_folder(path):
            shutil.rmtree(path)
        elif path.name != LOCK:
            path.unlink()


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
