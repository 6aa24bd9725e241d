"""The manual's tables have every option, flag and preset, with its default, and no others."""

import inspect
from typing import Literal, get_args, get_origin

import pytest
import typer
import yaml
from pydantic import BaseModel

import distmfcc
from distmfcc.cli import app
from distmfcc.options import FeatureOptions
from distmfcc.presets import DEFAULT_PRESET, PRESETS
from tests.manual import code_in, table
from tests.support import RATE, speech

REQUIRED = "required"
PROGRAM = typer.main.get_command(app)


def default_in(cell):
    if cell in (REQUIRED, "unset"):
        return REQUIRED if cell == REQUIRED else None
    [text] = code_in(cell)
    return typed(yaml.safe_load(text))


def typed(value):
    """So that 0 does not pass for false."""
    value = list(value) if isinstance(value, tuple) else value
    return value if value is None else (value, isinstance(value, bool))


def fields_of(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel) and name != "features":
            yield from fields_of(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def default_of(field):
    if field.is_required():
        return REQUIRED
    default = field.get_default(call_default_factory=True)
    return typed(DEFAULT_PRESET if default == PRESETS[DEFAULT_PRESET].options else default)


def choices_of(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return set().union(*map(choices_of, get_args(annotation)))


def without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


@pytest.mark.parametrize(
    ("model", "page", "heading"),
    [(distmfcc.Job, "jobs.md", "The job file"), (FeatureOptions, "features.md", "Options")],
)
def test_options_with_their_defaults_and_choices(model, page, heading):
    rows = without_repeats([(row[0].strip("`"), row) for row in table(page, heading, "Option")])
    fields = dict(fields_of(model))
    listed = {name: default_in(row[1]) for name, row in rows.items()}
    assert listed == {name: default_of(field) for name, field in fields.items()}
    for name, field in fields.items():
        assert choices_of(field.annotation) <= set(code_in(" ".join(rows[name][1:]))), name


def parameters_of(command, kind):
    return [each for each in command.params if each.param_type_name == kind]


def test_commands_with_their_arguments():
    def usage(name, command):
        arguments = parameters_of(command, "argument")
        words = [((each.metavar or each.name).strip("[]").upper(), each) for each in arguments]
        shown = [word if each.required else f"[{word}]" for word, each in words]
        return " ".join(["distmfcc", name, *shown])

    listed = [row[0].strip("`") for row in table("jobs.md", "The command", "Command")]
    assert sorted(listed) == sorted(usage(*each) for each in PROGRAM.commands.items())


def test_flags_with_their_defaults():
    listed = [
        ((name, flag), default_in(default))
        for flags, names, default, _ in table("jobs.md", "The command", "Flag")
        for flag in code_in(flags)
        for name in code_in(names)
    ]
    assert without_repeats(listed) == {
        (name, flag): REQUIRED if option.required else typed(option.default)
        for name, command in {"distmfcc": PROGRAM, **PROGRAM.commands}.items()
        for option in parameters_of(command, "option")
        for flag in option.opts
    }


def test_presets_with_their_shapes():
    rows = table("features.md", "Presets", "Preset")
    listed = [(name.strip("`"), (int(frames), int(dims))) for name, _, dims, _, frames in rows]
    clip = speech(4 * RATE)
    assert listed == [(name, distmfcc.extract(clip, RATE, name, "cpu").shape) for name in PRESETS]


def test_the_arguments_of_the_sampler():
    pytest.importorskip("torch")
    from distmfcc.integrations.torch import BucketSampler

    rows = table("training.md", "The sampler", "Argument")
    _, *parameters = inspect.signature(BucketSampler).parameters.values()
    assert [(name, default_in(row[1])) for row in rows for name in code_in(row[0])] == [
        (each.name, REQUIRED if each.default is each.empty else typed(each.default))
        for each in parameters
    ]
