"""Named sets of feature options."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from distmfcc.options import FeatureOptions
from distmfcc.validation import did_you_mean, overlaid, with_plain_keys

DEFAULT_PRESET = "mfcc-12"

PRESETS: dict[str, FeatureOptions] = {"mfcc-12": FeatureOptions()}

Features = str | Mapping[str, Any] | FeatureOptions
"""A preset's name, a mapping `{"preset": name, ...overrides}`, or complete options."""


def _expand(features: Any) -> Any:
    """A preset's name, with or without overrides, as the input of `FeatureOptions`."""
    if features is None or isinstance(features, str):
        features = {"preset": features}
    if not isinstance(features, Mapping):
        return features
    overrides = with_plain_keys(features)
    name = str(overrides.pop("preset", None) or DEFAULT_PRESET)
    preset = PRESETS.get(name.lower().replace("_", "-"))
    if preset is None:
        raise ValueError(f"there is no preset {name!r}. {did_you_mean(name, PRESETS)}")
    return overlaid(preset.model_dump(), overrides)


ResolvedFeatures = Annotated[FeatureOptions, BeforeValidator(_expand)]
"""A field that takes `Features` and holds complete options."""
