"""Lhotse's cuts, whose features point into the store."""

import gzip
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from distmfcc.errors import JobError
from distmfcc.integrations.exports.common import Exported, language_column, nothing_to_export
from distmfcc.integrations.exports.pins import CHECKED, STORAGE_TYPE, UNMIXABLE_TYPE, Pins
from distmfcc.integrations.staging import staged
from distmfcc.options import FeatureOptions
from distmfcc.remote.threads import in_flight
from distmfcc.sources.entries import WHOLE_FILE
from distmfcc.sources.naming import suffix_of
from distmfcc.sources.origins import IF_ABSENT
from distmfcc.sources.segments import JOBS_CHANNEL, TO_THE_END
from distmfcc.sources.variants import channel_and_speed
from distmfcc.store.table import Block, Table

_ORIGINS = ("source_start", "source_end", "source_channel", "source_offset")
_ARRAYS = (*CHECKED, "start", "length", "variant", "source", *_ORIGINS)


class _Supervision(msgspec.Struct, gc=False, omit_defaults=True):
    id: str
    recording_id: str
    start: float
    duration: float
    channel: int
    text: str
    speaker: str | None = None
    language: str | None = None
    gender: str | None = None
    custom: dict[str, str] | None = None


class _Features(msgspec.Struct, gc=False):
    type: str
    num_features: int
    frame_shift: float
    sampling_rate: int
    storage_type: str
    storage_path: str
    storage_key: str
    num_frames: int
    start: float
    duration: float
    recording_id: str
    channels: int


class _Cut(msgspec.Struct, gc=False, tag="MonoCut"):
    id: str
    start: float
    duration: float
    channel: int
    supervisions: tuple[_Supervision]
    features: _Features


def write(table: Table, folder: Path, name: str | None, overwrite: bool) -> Exported:
    name, clips = name or "cuts.jsonl.gz", _count_cuts(table)
    if not name.endswith((".jsonl", ".jsonl.gz")):
        raise JobError(f"output: Lhotse knows .jsonl.gz and .jsonl in lower case only: {name}.")
    if not str(table.store.path).isprintable():
        raise JobError(f"store: a cut cannot hold the path {table.store.path}. Rename it.")
    parts = _lines(table, Pins(table))
    if name.endswith(".gz"):  # a member for each part, so that threads can compress them
        parts = in_flight(partial(gzip.compress, compresslevel=1, mtime=0), parts, len)
    with (
        staged(table.store.path, folder, [name], overwrite, table.inputs) as stage,
        (stage / name).open("xb") as file,
    ):
        file.writelines(parts)
    notes = ("The store has no column `text`, so all texts are empty",) * (
        "text" not in table.labels
    )
    notes += ("To load their features, import distmfcc.integrations.lhotse",)
    return Exported(folder / name, clips, len(table.store) - clips, notes)


def _count_cuts(table: Table) -> int:
    """Raises JobError if Lhotse's `validate_features` would fail, now or after an update."""
    hop, rate, rule = table.recipe.framing.hop, table.audio.sample_rate, table.recipe.framing.rule
    if rule not in ("lhotse-mid", "kaldi-mid"):
        raise JobError(
            f"to: Lhotse would reject {table.store.path}: it demands (samples + hop / 2) / hop "
            f"frames, and features.frame.framing `{rule}` gives other counts. Make the store with "
            "the preset lhotse-fbank, or with features.frame.snip_edges: false."
        )
    if round(hop / rate * rate, 12) != hop:
        raise JobError(
            f"to: Lhotse would reject {table.store.path}: in seconds, its hop of {hop:,} samples "
            "is too inexact. Make the store with the preset lhotse-fbank, or with another hop."
        )
    count = sum(int(np.count_nonzero(block["length"])) for block in table.blocks("length"))
    if not count:
        raise nothing_to_export(table.store.path)
    return count


def _extractor(options: FeatureOptions) -> str:
    """Lhotse mixes `kaldi-fbank` as natural logarithms of power. With others, that is wrong."""
    is_log_power = (options.spectrum.kind, options.log.kind, options.log.scale) == (
        "power",
        "ln",
        1,
    )
    is_plain = options.kind != "mfcc" and options.cmvn == "none" and not options.deltas.order
    return "kaldi-fbank" if is_log_power and is_plain else UNMIXABLE_TYPE


def _lines(table: Table, pins: Pins) -> Iterator[bytes]:
    store, rate, encoder = table.store, table.audio.sample_rate, msgspec.json.Encoder()
    shared = _extractor(table.features), store.dims, table.recipe.framing.hop / rate, rate
    features_of = partial(_Features, *shared, STORAGE_TYPE, str(store.path))
    for block in table.blocks(*_ARRAYS, *table.labels.values()):
        block = {name: values[block["length"] > 0] for name, values in block.items()}
        recordings, starts, channels = _places(table, block)
        ids, durations = block["id"].tolist(), (block["samples"] / rate).tolist()
        labels = _labels({name: block[array] for name, array in table.labels.items()})
        supervisions = map(_Supervision, ids, recordings, repeat(0.0), durations, channels, *labels)
        keys, frames = pins.keys(block), block["length"].tolist()
        features = map(features_of, keys, frames, starts, durations, recordings, channels)
        cuts = map(_Cut, ids, starts, durations, channels, zip(supervisions), features)
        yield encoder.encode_lines(cuts)


def _places(table: Table, block: Block) -> tuple[list[str], list[float], list[int]]:
    """Each clip's recording, start and channel.

    As after Lhotse's `perturb_speed`, another speed is another recording, with its own clock.
    """
    audio, count = table.audio, len(block["id"])
    start, end, channel, offset = (
        np.broadcast_to(block.get(name, IF_ABSENT[name]), count) for name in _ORIGINS
    )
    variants = block.get("variant", np.zeros(count, np.int64))
    one_of_each, speed = channel_and_speed(variants, audio.speeds)
    of_job: Any = {"each": one_of_each, "mix": 0}.get(str(audio.channel), audio.channel)
    channels = np.where(channel == JOBS_CHANNEL, of_job, channel).clip(0)
    # Lhotse's arithmetic is in whole samples.
    samples = np.floor(start * audio.sample_rate / np.array(audio.speeds)[speed] + 0.5)

    recordings = block["id"].copy()
    for variant in np.unique(variants).tolist():
        if suffix := suffix_of(audio, variant).decode():
            own = variants == variant
            recordings[own] = [each.removesuffix(suffix) for each in recordings[own]]
    is_part_of_file = ((start > 0) | (end != TO_THE_END)) & (offset == WHOLE_FILE)
    for array, applies in [("source", is_part_of_file), (table.labels.get("recording"), True)]:
        if array in block:
            recordings = np.where(applies & (block[array] != ""), block[array], recordings)
    endings = [
        suffix_of(audio, each - len(audio.speeds)).decode() for each in range(len(audio.speeds))
    ]
    recordings += np.array(endings, object)[speed]
    return recordings.tolist(), (samples / audio.sample_rate).tolist(), channels.tolist()


def _labels(columns: dict[str, NDArray[Any]]) -> list[Any]:
    """The last fields of `_Supervision`. Lhotse's ASR dataset cannot batch one with no text."""
    columns.pop("recording", None)
    fields: list[Any] = [columns.pop("text", repeat(""))]
    for name in ("speaker", language_column(columns), "gender"):
        values = columns.pop(name, None) if name else None
        fields.append(repeat(None) if values is None else [each or None for each in values])
    rows = (zip(columns, row, strict=True) for row in zip(*columns.values(), strict=True))
    customs = ({name: value for name, value in row if value} or None for row in rows)
    return [*fields, customs if columns else repeat(None)]
