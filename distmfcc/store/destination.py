"""Decides, without writing, whether a job may use its output."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from pathlib import Path

from distmfcc.errors import JobError, RunError, StoreError
from distmfcc.options import FeatureOptions
from distmfcc.presets import nearest_preset
from distmfcc.store import LOCK, PARTIAL, StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.columns import Column
from distmfcc.store.contents import read_attributes, stored_shards
from distmfcc.validation import flattened

MARK_PREFIX = ".distmfcc-mark-"
"""Of a file by which workers show that they see the output."""

# Left by a crash, by formatting a disk, and by the Finder.
_HARMLESS = {LOCK, "lost+found", ".DS_Store"}
_CHANGES_IN_A_LINE = 4


class Found(Enum):
    NOTHING = auto()
    """No folder, an empty one, a store with nothing in it, or one that is to be overwritten."""
    UNFINISHED = auto()
    FINISHED = auto()


def inspect_output(
    output: StorePath, options: layout.Json, overwrite: bool = False
) -> tuple[Found, layout.Json | None]:
    """Also gives the attributes. Raises JobError unless it is free, or a store of these options."""
    with refusing(output):
        attributes = _attributes(output)
        if attributes is None or _is_empty(output, attributes):
            return Found.NOTHING, attributes
        changes = _changed_options(attributes["options"], options)
        # An unfinished store may be this very command's, which must not start again each time.
        if overwrite and (changes or "index" in attributes):
            return Found.NOTHING, attributes
        if changes:
            raise JobError(f"output: {output} holds features made with {changes}")
        return Found.FINISHED if "index" in attributes else Found.UNFINISHED, attributes


@contextmanager
def refusing(output: StorePath) -> Iterator[None]:
    """Whatever keeps a job from reading its output refuses it."""
    try:
        yield
    except StoreError as error:
        raise JobError(f"output: {error}") from error
    except OSError as error:
        raise _unusable(output, error) from error


def nearest_existing(output: Path) -> Path:
    """The output itself, or the closest thing above it that exists."""
    return next(path for path in (output, *output.parents) if os.path.lexists(path))


def check_not_locked(output: StorePath) -> None:
    """Writes nothing."""
    with refusing(output):
        if backend_of(output).is_locked(output):
            raise _in_use(output)


@contextmanager
def locked(output: StorePath) -> Iterator[Callable[[], None]]:
    """Makes the folder, and keeps other jobs out while this process lives.

    It gives a check that raises RunError if the lock was lost, as in a long outage.
    """
    backend = backend_of(output)

    def check() -> None:
        try:
            check_held()
        except BlockingIOError:
            raise RunError(
                f"Another job took over {output} while this one could not reach it. Wait for it."
            ) from None

    with ExitStack() as stack:
        try:
            backend.make_folder(output)
        except OSError as error:
            raise JobError(
                f"output: {output} cannot be made: {error.strerror}. Choose another."
            ) from error
        try:
            check_held = stack.enter_context(backend.lock(output))
        except BlockingIOError:
            raise _in_use(output) from None
        except OSError as error:
            raise _unusable(output, error) from error
        yield check


def _in_use(output: StorePath) -> JobError:
    return JobError(f"output: another job is writing to {output}. Wait for it, or choose another.")


def _unusable(output: StorePath, error: OSError) -> JobError:
    way_out = "Choose" if isinstance(output, Path) else "Check the credentials, or choose"
    return JobError(f"output: {output} cannot be used: {error.strerror}. {way_out} another.")


def _attributes(output: StorePath) -> layout.Json | None:
    backend = backend_of(output)
    if not backend.exists(output):
        return None
    if not output.is_dir() if isinstance(output, Path) else backend.is_file(output):
        raise JobError(f"output: {output} exists and is not a folder. Choose another path.")
    attributes = read_attributes(output)
    names = backend.names(output) if attributes is None else []
    if others := sorted(filter(_is_foreign, names)):
        raise JobError(
            f"output: {output} holds something that is not a distmfcc store ({others[0]}"
            f"{', ...' if len(others) > 1 else ''}). Choose a new or empty folder."
        )
    return attributes


def _is_foreign(name: str) -> bool:
    return not (name in _HARMLESS or name.startswith(MARK_PREFIX) or name.endswith(PARTIAL))


def _is_empty(store: StorePath, attributes: layout.Json) -> bool:
    """A finished store whose shards have gone is damaged, not empty."""
    if next(stored_shards(store), None) is not None:
        return False
    return "index" not in attributes or not len(Column(store / attributes["index"] / "id"))


def check_writable(output: StorePath) -> None:
    if not isinstance(output, Path):
        return  # only a write can tell, and the first is that of the lock
    nearest = nearest_existing(output)
    if not nearest.is_dir():
        raise JobError(
            f"output: {nearest} is not a folder, so it cannot hold a store. Choose another."
        )
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise JobError(f"output: {nearest} is not writable. Change that, or choose another output.")


def _changed_options(stored: layout.Json, wanted: layout.Json) -> str:
    """The end of a refusal, or nothing. An option that an older release lacked had its default."""
    defaults = {"features": FeatureOptions().model_dump(mode="json")}
    old, new = flattened(defaults) | flattened(stored), flattened(wanted)
    if not (changed := [name for name in new if old.get(name) != new[name]]):
        return ""
    was, now = (", ".join(f"{name}={side.get(name)}" for name in changed) for side in (old, new))
    lines = []
    if len(changed) > _CHANGES_IN_A_LINE:
        was, now = _preset_in(old) or "other options", _preset_in(new) or "these"
        lines = [f"\n  {name}: {new[name]}, not {old.get(name)}" for name in changed]
    way_out = "Change that back, choose another output, or pass --overwrite."
    return f"{was}, but this job asks for {now}. {way_out}{''.join(lines)}"


def _preset_in(options: layout.Json) -> str | None:
    features = {name.removeprefix("features."): value for name, value in options.items()}
    preset, differences = nearest_preset(features)
    return None if differences else f"the preset {preset}"
