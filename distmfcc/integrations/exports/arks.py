"""Kaldi's ark and scp, and the rest of a data directory."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from distmfcc.basics.importing import needing_extra
from distmfcc.errors import JobError
from distmfcc.integrations.exports.common import Exported, language_column, nothing_to_export
from distmfcc.integrations.exports.kaldi_keys import Keys, keys_of
from distmfcc.integrations.staging import staged
from distmfcc.store.table import Table

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_GENDERS = {"m": "m", "male": "m", "male_masculine": "m"}
_GENDERS |= {"f": "f", "female": "f", "female_feminine": "f"}
_OPTIONAL = ("text", "utt2lang", "spk2gender", "keys.jsonl")


def write(table: Table, folder: Path, name: str | None, overwrite: bool) -> Exported:
    with needing_extra("kaldi"):
        import kaldiio

    stem = name[: -len(".ark")] if name else "feats"
    prefix = "" if stem == "feats" else f"{stem}."
    ark, scp = Path(os.path.realpath(folder)) / f"{stem}.ark", f"{stem}.scp"
    # With a slash before it and an offset behind it, no path is a command or a range.
    if not str(ark).isprintable() or str(ark).count("[") > 1:
        raise JobError(
            f"output: an scp file cannot name {ark}, for its control characters or brackets. "
            "Choose another output."
        )
    places, keys = _keys(table)
    files = {prefix + name: lines for name, lines in _data_files(table, places, keys).items()}
    with staged(
        table.store.path, folder, [ark.name, *files, scp], overwrite, table.inputs
    ) as stage:
        with (stage / ark.name).open("xb") as matrices, (stage / scp).open("xb") as script:
            offset = 0
            for key, features in zip(keys.utterances, table.clips(places), strict=True):
                offset += matrices.write(f"{key} ".encode())
                script.write(f"{key} {ark}:{offset}\n".encode())
                offset += kaldiio.save_mat(matrices, features)
        for name, lines in files.items():
            with (stage / name).open("x", encoding="utf-8") as file:
                file.writelines(f"{line}\n" for line in lines)
    notes = []
    if f"{prefix}keys.jsonl" in files:
        notes.append(f"Keys differ from ids, as Kaldi demands. {prefix}keys.jsonl has both")
    others = (prefix + name for name in _OPTIONAL if prefix + name not in files)
    if stale := [name for name in others if os.path.lexists(folder / name)]:
        notes.append(f"Not of this export, and left as it was: {', '.join(stale)}")
    return Exported(folder / scp, len(places), len(table.store) - len(places), tuple(notes))


def _keys(table: Table) -> tuple[list[int], Keys]:
    """Of the clips that have frames, and their positions."""
    places = np.flatnonzero(table.store.lengths)
    if not len(places):
        raise nothing_to_export(table.store.path)
    speakers = table.whole("speaker")[places].tolist() if "speaker" in table.labels else None
    keys = keys_of(table.whole("id")[places].tolist(), speakers)
    return places[keys.places].tolist(), keys


def _data_files(table: Table, places: list[int], keys: Keys) -> dict[str, Iterable[str]]:
    """The lines of each, which are made as they are written."""

    def of_utterances(array: str, form: Callable[[Any], str]) -> Iterator[str]:
        values = table.whole(array)[places].tolist()
        for key, value in zip(keys.utterances, values, strict=True):
            yield f"{key} {form(value)}".rstrip()

    rate, labels = table.audio.sample_rate, table.labels
    by_speaker = groupby(zip(keys.speakers, keys.utterances, strict=True), itemgetter(0))
    files: dict[str, Iterable[str]] = {
        "utt2spk": map(" ".join, zip(keys.utterances, keys.speakers, strict=True)),
        "spk2utt": (" ".join([name, *map(itemgetter(1), own)]) for name, own in by_speaker),
        "utt2num_frames": of_utterances("length", str),
        "utt2dur": of_utterances("samples", lambda samples: _decimal(samples / rate)),
        "frame_shift": [_decimal(table.recipe.framing.hop / rate)],
    }
    if "text" in labels:
        files["text"] = of_utterances(labels["text"], _words)
    language = language_column(labels)
    if language and all(map(_words, set(table.whole(labels[language])[places]))):
        files["utt2lang"] = of_utterances(labels[language], lambda x: _words(x).replace(" ", "_"))
    if "gender" in labels and (genders := _genders(keys, table.whole(labels["gender"])[places])):
        files["spk2gender"] = map(" ".join, genders.items())
    if (ids := table.whole("id")[places].tolist()) != keys.utterances:
        pairs = ({"key": key, "id": each} for key, each in zip(keys.utterances, ids, strict=True))
        files["keys.jsonl"] = (msgspec.json.encode(pair).decode() for pair in pairs)
    return files


def _genders(keys: Keys, given: Iterable[str]) -> dict[str, str]:
    """Empty unless each speaker has one of the two that Kaldi knows."""
    genders: dict[str, str] = {}
    for speaker, word in dict.fromkeys(zip(keys.speakers, given, strict=True)):
        gender = _GENDERS.get(word.strip().lower())
        if gender is None or genders.setdefault(speaker, gender) != gender:
            return {}
    return genders


def _words(text: str) -> str:
    """To Kaldi a text is its words, so one space stands for any white space."""
    return " ".join((text if text.isprintable() else _CONTROLS.sub(" ", text)).split())


def _decimal(seconds: float) -> str:
    return f"{seconds:.9f}".rstrip("0").rstrip(".")
