"""The base of every option model, and pydantic's findings put into plain words."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from distmfcc.basics.locations import without_secrets

Place = tuple[str, ...]
"""The keys that lead to an option, such as ("cluster", "device")."""

_OUR_NAMES = {
    "features": "preset feature_type",
    "workers": "num_workers n_workers num_jobs n_jobs nj",
    "sample_rate": "sampling_rate sample_frequency sr",
    "bands": "n_mels num_mel_bins num_filters nfilt",
    "count": "n_mfcc num_ceps numcep",
    "fft_size": "n_fft nfft",
    "low_hz": "fmin f_min low_freq",
    "high_hz": "fmax f_max high_freq",
    "length_ms": "frame_length",
    "length_samples": "win_length",
    "hop_ms": "frame_shift",
    "hop_samples": "hop_length",
}
"""Of options that other tools name otherwise. They are only suggested, since units differ too."""


class Options(BaseModel):
    """Frozen, and strict about unknown keys. Letter case in keys and choices does not matter."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _forgive_spelling(cls, given: Any) -> Any:
        if given is None:  # a section whose lines are all commented out
            return {}
        if not isinstance(given, Mapping):
            return given
        tidy = {}
        for key, value in with_plain_keys(given).items():
            field = cls.model_fields.get(key)
            is_choice = field and _has_choices(field.annotation)
            tidy[key] = value.lower() if is_choice and isinstance(value, str) else value
        return tidy


def plain_key(key: object) -> str:
    """`Sample-Rate` and `sample_rate` are the same key."""
    return str(key).strip().lower().replace("-", "_").replace(" ", "_")


def with_plain_keys(given: Mapping[Any, Any]) -> dict[str, Any]:
    plain = {plain_key(key): value for key, value in given.items()}
    if len(plain) < len(given):
        raise ValueError(f"one of {', '.join(map(str, given))} is given twice. Keep one")
    return plain


def overlaid(base: Mapping[str, Any], changes: Mapping[Any, Any]) -> dict[str, Any]:
    """`base` with `changes` applied, section by section."""
    result = dict(base)
    for key, value in with_plain_keys(changes).items():
        if isinstance(result.get(key), Mapping) and isinstance(value, Mapping | None):
            value = overlaid(result[key], value or {})
        result[key] = value
    return result


def flattened(options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options as {"mel.bands": 40, ...}."""
    flat: dict[str, Any] = {}
    for key, value in options.items():
        name = prefix + key
        flat |= flattened(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = [each for each in choices if word in re.split("[-_]", each)]
    close = close or difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {' or '.join(close)}?" if close else f"Choose from {', '.join(choices)}."


def problems(error: ValidationError, model: type[BaseModel]) -> list[tuple[Place, str]]:
    """Each finding as its place and a sentence that names the option and the way out."""
    found = []
    for finding in error.errors():
        place = tuple(part for part in finding["loc"] if isinstance(part, str))
        if finding["type"] == "extra_forbidden":
            text = f"no such option. {_intended_option(model, place)}"
        elif finding["type"] == "missing":
            text = f"this option is required. Add `{place[-1]}: PATH`."
        elif finding["type"] == "value_error":
            text = str(finding["ctx"]["error"])
            text += "" if text.endswith((".", "?")) else "."
        elif finding["input"] is None:
            text = "it has no value. Give one, or leave the option out."
        elif finding["type"] == "model_type":
            keys = ", ".join(_section(model, place).model_fields)
            text = f"expected `key: value` pairs, not {finding['input']!r:.60}. Its keys: {keys}."
        else:
            wanted = finding["msg"].removeprefix("Input ").partition(", unable")[0]
            text = f"{wanted.replace('tuple', 'list')}, not {finding['input']!r:.60}."
        text = without_secrets(text)
        found.append((place, f"{'.'.join(place)}: {text}" if place else text))
    return found


def _has_choices(annotation: Any) -> bool:
    return any(get_origin(part) is Literal for part in (annotation, *get_args(annotation)))


def _section(model: Any, place: Place) -> type[BaseModel]:
    return _section(model.model_fields[place[0]].annotation, place[1:]) if place else model


def _option_names(model: type[BaseModel]) -> list[str]:
    names = []
    for name, field in model.model_fields.items():
        names.append(name)
        if isinstance(field.default, BaseModel):
            names += [f"{name}.{inner}" for inner in _option_names(type(field.default))]
    return names


def _intended_option(model: type[BaseModel], place: Place) -> str:
    """A right key in the wrong section is as common as a misspelt one."""
    ours = next((key for key, theirs in _OUR_NAMES.items() if place[-1] in theirs.split()), None)
    for name in _option_names(model):
        if ours and f".{name}".endswith(f".{ours}"):
            return f"Did you mean {name}?"
        if f".{name}".endswith(f".{place[-1]}"):
            section, _, key = name.rpartition(".")
            home = f"indented under `{section.replace('.', ': ')}:`" if section else "the top level"
            return f"Move `{key}` to {'a line ' if section else ''}{home}."
    return did_you_mean(place[-1], _section(model, place[:-1]).model_fields)
