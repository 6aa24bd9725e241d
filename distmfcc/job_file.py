"""Reads a job file into plain options, and remembers the line of each."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from distmfcc.audio.formats import AUDIO_EXTENSIONS
from distmfcc.errors import JobError
from distmfcc.validation import Place, flattened, plain_key

MAX_BYTES = 256 << 10
MAX_VALUES = 50_000
MAX_DEPTH = 8

_NULL = "tag:yaml.org,2002:null"
_INPUT = re.compile(r"\.(csv|tsv|scp|jsonl|tar|tgz|parquet)(\.gz)?$", re.IGNORECASE)


class JobFile:
    """Values stay text until an option gives them a type, so a folder may be named 010 or no."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[Place, int] = {}
        self._values_seen = itertools.count(1)
        root = self._parse()
        if not isinstance(root, yaml.MappingNode):
            raise JobError(
                f"{path} is not a job file. It needs at least the lines `input: FOLDER` and "
                "`output: STORE`, with a space after each colon."
            )
        self.options: dict[str, Any] = self._convert(root, (), 0)

    def where(self, place: Place, overrides: Mapping[str, Any]) -> str:
        """The file and line of an option, or of the nearest section around it."""
        if ".".join(place) in flattened(overrides):
            return "Override"
        while place and place not in self._lines:
            place = place[:-1]
        return f"{self._path}, line {self._lines[place]}" if place else str(self._path)

    def _parse(self) -> yaml.Node | None:
        try:
            with self._path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            hint = "Pass audio with --input" if self._path.is_dir() else "Check the path"
            raise JobError(
                f"Cannot read the job file {self._path}: {error.strerror}. {hint}."
            ) from None
        if self._path.suffix.lower() in AUDIO_EXTENSIONS or _INPUT.search(self._path.name):
            raise JobError(
                f"{self._path} is an input, not a job file. Give each input its own --input, and "
                "put a glob in quotes."
            )
        if len(content) > MAX_BYTES:
            raise JobError(
                f"{self._path} is over {MAX_BYTES >> 10} KiB, too large for a job file. "
                "Name folders or globs in it, rather than every clip."
            )
        try:
            return yaml.compose(content, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            line = f", line {mark.line + 1}" if mark else ""
            raise JobError(
                f"{self._path}{line}: not valid YAML: {error.problem}. {_hint(error, content)}."
            ) from None
        except yaml.YAMLError:
            raise JobError(f"{self._path} is not UTF-8 text. Save the job file as UTF-8.") from None
        except RecursionError:
            raise self._too_complex() from None

    def _convert(self, node: yaml.Node, place: Place, depth: int) -> Any:
        # Aliases can make a small file stand for a huge or endless one.
        if depth > MAX_DEPTH or next(self._values_seen) > MAX_VALUES:
            raise self._too_complex()
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _NULL else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, place, depth + 1) for item in node.value]
        section = {}
        for key_node, value in node.value:
            key = plain_key(self._convert(key_node, place, depth + 1))
            inner, line = (*place, key), key_node.start_mark.line + 1
            if key in section:
                raise JobError(
                    f"{self._path}, line {line}: {'.'.join(inner)} is already set on line "
                    f"{self._lines[inner]}. Keep one of them."
                )
            self._lines[inner] = line
            section[key] = self._convert(value, inner, depth + 1)
        return section

    def _too_complex(self) -> JobError:
        return JobError(
            f"{self._path} nests over {MAX_DEPTH} levels or has over {MAX_VALUES:,} values. "
            "Simplify it."
        )


def parse_setting(setting: str) -> tuple[str, Any]:
    """`KEY=VALUE` of the command line. A value in brackets or braces is a list or a section."""
    key, equals, value = setting.partition("=")
    if not (equals and re.fullmatch(r"[\w. -]+", key)):
        raise JobError("--set: write an option, = and its value, as in --set audio.channel=0.")
    key, value = plain_key(key), value.strip()
    if key == "path":  # `Job.from_yaml` would take it for its own argument
        raise JobError("--set path: there is no such option. Did you mean input, or columns.path?")
    if key == "speaker_pattern" or value[:1] + value[-1:] not in ("[]", "{}"):
        return key, None if value in ("", "null") else value
    try:
        return key, yaml.load(value, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise JobError(
            f"--set {key}: write a list as [0.9, 1.1], and a section as {{path: file}}."
        ) from None


def _hint(error: yaml.MarkedYAMLError, content: bytes) -> str:
    said = f"{error.context} {error.problem}"
    if "'\\t'" in said:
        return "Use spaces, not tabs"
    if "\N{NO-BREAK SPACE}".encode() in content:
        return "The file has non-breaking spaces, as text pasted from a page does. Retype them"
    if "alias" in said:
        return "Put a glob that starts with * in quotes"
    return "Write each option as `key: value`, indent sections evenly, and start comments with #"
