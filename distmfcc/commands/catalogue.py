"""The presets, as text."""

import yaml

from distmfcc.dsp.recipe import build_recipe
from distmfcc.options import AudioOptions
from distmfcc.presets import PRESETS, find_preset


def listing() -> str:
    lines = [f"{'Preset':<16} Dims  What it is"]
    for name, (matches, options) in PRESETS.items():
        dims = build_recipe(options, AudioOptions().sample_rate).dims
        lines.append(f"{name:<16} {dims:>4}  {matches}")
    return "\n".join([*lines, "", "`distmfcc presets NAME` prints all the options of one."])


def as_yaml(name: str) -> str:
    """Ready to paste into a job file. Raises ValueError for an unknown name."""
    options = find_preset(name).options.model_dump(mode="json")
    return yaml.safe_dump({"features": options}, sort_keys=False).rstrip()
