"""A job: what to read, what to compute, where to put it and where to run."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import Field, InstanceOf, NonNegativeInt, ValidationError, field_validator

from distmfcc import presets
from distmfcc.basics.locations import is_url, shown
from distmfcc.dsp.recipe import build_recipe
from distmfcc.errors import JobError
from distmfcc.options import AudioOptions, FeatureOptions
from distmfcc.remote import Url
from distmfcc.sources.documents import Format
from distmfcc.store.encoding import Dtype
from distmfcc.store.precision import check_options_fit
from distmfcc.validation import Options, Place, did_you_mean, overlaid, problems, with_plain_keys

Role = Literal["path", "audio", "id", "start", "end", "duration", "channel", "speaker", "text"]

_INPUT_SCHEMES = ("s3", "gs", "https", "http")


class StoreOptions(Options):
    """How features are stored."""

    dtype: Dtype = "float32"
    """The type of the stored values. `uint8` has an offset and a scale for each clip and column."""


class ClusterOptions(Options):
    """Where a job runs. None of this changes the numbers on one kind of device."""

    device: Literal["auto", "gpu", "cpu"] = "auto"
    """`auto` takes the GPUs if they can be used; `gpu` never falls back."""

    scheduler: str | None = Field(default=None, min_length=1)
    """The address of a running Dask cluster to join, such as `tcp://head:8786`."""

    workers: int | None = Field(default=None, ge=1, le=1024)
    """Worker processes to start. Left out: one per GPU or per core, and none for a small job."""

    threads: int | None = Field(default=None, ge=1, le=256)
    """Reading threads in each worker. Left out, the host's cores are divided among its workers."""

    streams: int = Field(default=8, ge=1, le=64)
    """Batches that each worker has on its GPU at once."""

    batch_mib: float | None = Field(default=None, ge=0.01, le=2048)
    """MiB of audio in a batch. Left out: 128 with a GPU and 16 without, or what fits."""

    hang_seconds: float = Field(default=60, ge=0.1, le=1e6)
    """A decoder or a command that makes no progress for this long is killed, and its clip fails."""

    dashboard: str | None = None
    """A port for Dask's dashboard, on loopback; `host:port` opens it elsewhere. Needs bokeh."""

    @field_validator("dashboard", mode="before")
    @classmethod
    def _port_or_off(cls, value: Any) -> str | None:
        if str(value).lower() in ("none", "off", "no", "false"):
            return None
        port = str(value).rpartition(":")[2]
        if not port.isdecimal() or int(port) > 65535:
            raise ValueError(f"{value!r} has no port. Write one such as 8787, host:port, or off")
        return str(value)


class InvalidJob(JobError):
    """Keeps each problem's place, so that a job file can add its line."""

    def __init__(self, found: list[tuple[Place, str]]) -> None:
        super().__init__(found)
        self.found = found

    def __str__(self) -> str:
        return "\n".join(text for _, text in self.found)


class Job(Options):
    """A validated, frozen job. Anything wrong with it raises JobError."""

    input: tuple[Path | str, ...] = Field(repr=False)
    """A folder, glob, audio file, manifest or archive, or a list of them. A URL stays text."""

    output: InstanceOf[Url] | Path
    """The folder of the store, or its prefix in a bucket."""

    format: Format = "auto"
    """What the input is, where its name and first lines do not tell."""

    columns: dict[Role, str] = Field(default_factory=dict)
    """The input's own names for its columns, such as `{path: wav, text: sentence}`."""

    audio_root: Path | str | None = Field(default=None, repr=False)
    """The folder or URL that a manifest's relative paths start from."""

    allow_commands: bool = False
    """Whether the commands of a Kaldi or Lhotse manifest may run, in a shell on the workers."""

    features: presets.ResolvedFeatures = FeatureOptions()
    """A preset, or a mapping: `{preset: mfcc-12, ...overrides}`."""

    ids: Literal["path", "stem"] = "path"
    """`path` names a clip by its path below the input; `stem`, by its bare file name."""

    speaker_pattern: str | None = Field(default=None, min_length=1, max_length=1000)
    """A regular expression that finds the speaker in an id: its first group, or all it matches."""

    audio: AudioOptions = AudioOptions()
    store: StoreOptions = StoreOptions()
    cluster: ClusterOptions = ClusterOptions()

    allow_failures: NonNegativeInt = 0
    """How many clips may fail before the exit status is 1. The others are stored regardless."""

    def __init__(self, /, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise InvalidJob(problems(error, Job)) from None
        try:
            check_options_fit(build_recipe(self.features, self.audio.sample_rate), self.store.dtype)
        except JobError as error:
            place = tuple(str(error).partition(":")[0].split("."))
            raise InvalidJob([(place, str(error))]) from None

    def __hash__(self) -> int:
        return hash((self.input, self.output))

    @classmethod
    def from_yaml(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """Paths in the file are relative to it; those in `overrides`, to the working folder.

        An override of some options of a section, or of a preset, keeps the others.
        """
        from distmfcc.job_file import JobFile

        file = JobFile(Path(path))
        options = file.options
        for key in {"input", "output", "audio_root"} & set(options):
            options[key] = _below(Path(path).absolute().parent, options[key])
        try:
            return cls(**overridden(options, overrides))
        except InvalidJob as error:
            lines = [f"{file.where(place, overrides)}: {text}" for place, text in error.found]
            raise JobError("\n".join(lines)) from None

    def stored_options(self) -> dict[str, Any]:
        """Everything that decides the stored numbers."""
        return self.model_dump(
            mode="json", include={"features", "speaker_pattern", "audio", "store"}
        )

    @field_validator("input", mode="before")
    @classmethod
    def _input_paths(cls, value: Any) -> Any:
        locations = value if isinstance(value, list | tuple) else [value]
        if not locations:
            raise ValueError("the list is empty. Give a folder, a glob or a manifest")
        return tuple(map(_location, locations))

    @field_validator("audio_root", mode="before")
    @classmethod
    def _root_path(cls, value: Any) -> Any:
        return None if value is None else _location(value)

    @field_validator("columns", mode="before")
    @classmethod
    def _known_roles(cls, value: Any) -> Any:
        roles = with_plain_keys(value) if isinstance(value, Mapping) else value or {}
        for role in roles if isinstance(roles, Mapping) else ():
            if role not in get_args(Role):
                raise ValueError(
                    f"write our name first, as in `text: sentence`; {role!r} is not one. "
                    + did_you_mean(role, get_args(Role))
                )
        return roles

    @field_validator("speaker_pattern")
    @classmethod
    def _regular_expression(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(
                f"not a regular expression: {error}. Write one like '^[^/]+'"
            ) from None
        return pattern

    @field_validator("output", mode="before")
    @classmethod
    def _output_path(cls, value: Any) -> Url | Path:
        if isinstance(value, Url) or (isinstance(value, str) and is_url(value)):
            return Url(str(value))
        path = _absolute(value)
        # tensorstore could not read it: it keeps this ending for itself, and takes only UTF-8.
        if any(part.endswith(".__lock") for part in path.parts) or not str(path).isprintable():
            raise ValueError(f"a store cannot be written at {str(path)!r}. Choose a plainer name")
        return path


def overridden(options: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Applies each in turn. A key may lead into sections, as `features.mel.bands` does."""
    result = dict(options)
    for key, value in with_plain_keys(overrides).items():
        name, *inner = key.split(".")
        for part in reversed(inner):
            value = {part: value}
        if name == "features" and isinstance(value, Mapping) and isinstance(result.get(name), str):
            result[name] = {"preset": result[name]}
        result = overlaid(result, {name: value})
    return result


def check_is_job(job: object) -> None:
    if not isinstance(job, Job):
        raise JobError(f"Expected a Job, not {job!r:.60}. Use Job.from_yaml(PATH) or Job(...).")


def _below(folder: Path, value: Any) -> Any:
    """Anchors the relative paths in `value`, and leaves what is wrong for validation to report."""
    if isinstance(value, list):
        return [_below(folder, item) for item in value]
    is_path = isinstance(value, str) and value.strip() and not is_url(value)
    return os.path.join(folder, os.path.expanduser(value)) if is_path else value


def _location(value: Any) -> Path | str:
    if not (isinstance(value, str) and is_url(value)):
        return _absolute(value)
    scheme, _, rest = value.partition("://")
    if scheme.lower() not in _INPUT_SCHEMES or not rest:
        raise ValueError(
            f"{shown(value)} cannot be read. Give a path, or a URL that starts with "
            + ", ".join(f"{each}://" for each in _INPUT_SCHEMES)
        )
    return f"{scheme.lower()}://{rest}"


def _absolute(value: Any) -> Path:
    if isinstance(value, Mapping | list | tuple):
        raise ValueError(f"expected a path, not {value!r:.60}")
    if not isinstance(value, str | os.PathLike) or not str(value).strip():
        raise ValueError("no path is given. Write one")
    text = os.path.expanduser(os.fspath(value))
    if "\0" in text:
        raise ValueError("a path cannot hold a zero byte. Remove it")
    path = Path(text).absolute()
    if ".." not in path.parts:
        return path
    # `..` must follow links as the system does, but a linked file keeps its own name.
    last = len(path.parts) - path.parts[::-1].index("..")
    return Path(os.path.realpath(Path(*path.parts[:last])), *path.parts[last:])
