"""Named sets of feature options."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, TypeAdapter

from distmfcc.options import FeatureOptions
from distmfcc.validation import did_you_mean, flattened, overlaid, with_plain_keys

DEFAULT_PRESET = "mfcc-12"

Features = str | Mapping[str, Any] | FeatureOptions
"""A preset's name, a mapping `{"preset": name, ...overrides}`, or complete options."""


class Preset(NamedTuple):
    matches: str
    options: FeatureOptions


def _changed(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A frame size in one unit replaces that in the other, and `snip_edges` picks a framing."""
    changes = with_plain_keys(changes)
    if isinstance(changes.get("frame"), Mapping):
        frame = changes["frame"] = with_plain_keys(changes["frame"])
        for size in ("length", "hop"):
            units = f"{size}_ms", f"{size}_samples"
            if any(frame.get(unit) is not None for unit in units):
                frame.update({unit: frame.get(unit) for unit in units})
        if "snip_edges" in frame:
            frame.update(_kaldi_framing(frame))
            del frame["snip_edges"]
    return overlaid(base, changes)


def _kaldi_framing(frame: Mapping[str, Any]) -> dict[str, Any]:
    if "framing" in frame:
        raise ValueError("frame.snip_edges sets frame.framing. Give only one of them")
    try:
        snips = TypeAdapter(bool).validate_python(frame["snip_edges"])
    except ValueError:
        raise ValueError(
            f"frame.snip_edges is true or false, not {frame['snip_edges']!r}"
        ) from None
    return {
        "framing": "snip" if snips else "kaldi-mid",
        "padding": frame.get("padding", "symmetric"),
    }


def _preset(matches: str, *layers: Mapping[str, Any]) -> Preset:
    options = FeatureOptions().model_dump()
    for layer in layers:
        options = _changed(options, layer)
    return Preset(matches, FeatureOptions(**options))


_PLAIN = {
    "sample_scale": 1,
    "frame": {"preemphasis": 0},
    "spectrum": {"divide_by_fft_size": False},
    "mel": {"triangles": "hz"},
    "log": {"floor": 1e-10, "floor_rule": "clamp", "kind": "ln"},
    "cepstra": {"first": 0, "count": 13},
    "cmvn": "none",
}
_KALDI = {
    "sample_scale": 32768,
    "frame": {
        "length_ms": 25,
        "hop_ms": 10,
        "rounding": "down",
        "framing": "snip",
        "padding": "symmetric",
        "remove_dc": True,
        "preemphasis": 0.97,
        "preemphasis_scope": "frame",
        "window": "povey",
    },
    "mel": {"bands": 23, "low_hz": 20, "triangles": "mel"},
    "log": {"floor": 2.0**-23},
    "cepstra": {"lifter": 22},
}
_STFT = {
    "frame": {"length_samples": 400, "framing": "center", "padding": "reflect", "window": "hann"},
    "spectrum": {"fft_size": 400},
    "mel": {"bands": 128},
    "log": {"kind": "10log10", "top_db": 80},
}
_SLANEY = {"mel": {"scale": "slaney", "unit_area": True}}
_WHISPER = {
    "kind": "log-mel",
    "required_rate_hz": 16_000,
    "frame": {"hop_samples": 160, "framing": "whisper"},
    "log": {"kind": "log10", "scale": 0.25, "offset": 1},
}

PRESETS = {
    "mfcc-12": _preset("The textbook recipe: C1 to C12, less their means"),
    "mfcc-39": _preset(
        "The classic 13 cepstra, with deltas and delta-deltas",
        _PLAIN,
        {
            "frame": {"framing": "snip"},
            "spectrum": {"kind": "magnitude"},
            "cepstra": {"norm": "plain"},
            "deltas": {"order": 2},
        },
    ),
    "kaldi-mfcc": _preset(
        "Kaldi's compute-mfcc-feats, without dither", _PLAIN, _KALDI, {"energy": "raw"}
    ),
    "kaldi-fbank": _preset(
        "Kaldi's compute-fbank-feats, without dither", _PLAIN, _KALDI, {"kind": "log-mel"}
    ),
    "lhotse-fbank": _preset(
        "Lhotse's Fbank, as icefall uses it",
        _PLAIN,
        _KALDI,
        {
            "kind": "log-mel",
            "sample_scale": 1,
            "frame": {"framing": "lhotse-mid"},
            "mel": {"bands": 80, "high_hz": -400},
        },
    ),
    "librosa-mfcc": _preset(
        "librosa.feature.mfcc",
        _PLAIN,
        _STFT,
        _SLANEY,
        {
            "frame": {"length_samples": 2048, "hop_samples": 512, "padding": "zero"},
            "spectrum": {"fft_size": 2048},
            "cepstra": {"count": 20},
        },
    ),
    "torchaudio-mfcc": _preset(
        "torchaudio.transforms.MFCC",
        _PLAIN,
        _STFT,
        {"frame": {"hop_samples": 200}, "cepstra": {"count": 40}},
    ),
    "psf-mfcc": _preset(
        "python_speech_features.mfcc",
        {
            "frame": {"length_ms": 25, "hop_ms": 10, "window": "rectangular"},
            "spectrum": {"fft_size": 512, "truncate_frames": True},
            "mel": {"bands": 26},
            "log": {"kind": "ln"},
            "cepstra": {"first": 0, "count": 13, "lifter": 22},
            "energy": "spectrum",
            "cmvn": "none",
        },
    ),
    "whisper": _preset(
        "Whisper's log-mel, up to large-v2",
        _PLAIN,
        _STFT,
        _SLANEY,
        _WHISPER,
        {"mel": {"bands": 80}},
    ),
    "whisper-128": _preset("Whisper's log-mel, from large-v3 on", _PLAIN, _STFT, _SLANEY, _WHISPER),
}


def find_preset(name: str) -> Preset:
    preset = PRESETS.get(name.strip().lower().replace("_", "-"))
    if preset is None:
        raise ValueError(f"there is no preset {name!r}. {did_you_mean(name, PRESETS)}")
    return preset


def nearest_preset(features: Mapping[str, Any]) -> tuple[str, dict[str, dict[str, Any]]]:
    """To options as JSON. And each that differs, with its value in the `store` and the `preset`."""
    own = flattened(features)
    differences = {
        name: {
            option: {"store": own.get(option), "preset": value}
            for option, value in flattened(preset.options.model_dump(mode="json")).items()
            if own.get(option) != value
        }
        for name, preset in PRESETS.items()
    }
    return min(differences.items(), key=lambda each: len(each[1]))


def _expand(features: Any) -> Any:
    """A preset's name, with or without overrides, as the input of `FeatureOptions`."""
    if features is None or isinstance(features, str):
        features = {"preset": features}
    if not isinstance(features, Mapping):
        return features
    overrides = with_plain_keys(features)
    preset = find_preset(str(overrides.pop("preset", None) or DEFAULT_PRESET))
    return _changed(preset.options.model_dump(), overrides)


ResolvedFeatures = Annotated[FeatureOptions, BeforeValidator(_expand)]
"""A field that takes `Features` and holds complete options."""
