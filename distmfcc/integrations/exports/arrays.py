"""A .npy file for each clip, and a list of them."""

import re
import unicodedata
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from distmfcc.integrations.exports.common import Exported, percent_encoded
from distmfcc.integrations.staging import ARRAY_SUFFIX, staged
from distmfcc.store.table import Table

_FOLDER, _LIST = "arrays", "arrays.jsonl"
_MOST_NAME_BYTES, _MOST_PATH_BYTES, _MOST_FOLDERS = 200, 600, 32
_KEPT_LETTERS = 40

# What a file system may refuse or read otherwise, and `%` and `~`, which have a meaning here.
_UNSAFE = re.compile(
    r"""[\x00-\x1f\x7f-\x9f\u2028\u2029\u200b-\u200f\u202a-\u202e\u2066-\u2069\ufeff%~\\:*?"<>|]
    | (?<![^/]) (?: [.\ ] | (?=(?:con|prn|aux|nul|com\d|lpt\d)(?![^./])) . )  # hidden; a device
    | [.\ ] (?=/) | \. (?=npy/)  # a folder's end: dropped by Windows; taken for a file
    | (?<![^/]) /  # the root, or a folder with no name
    """,
    re.VERBOSE | re.IGNORECASE,
)


class FileNames:
    """Gives each id a relative path of its own, even where letter case or accents do not count."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def of(self, clip_id: str, number: int) -> str:
        """No two clips have the same `number`."""
        path = _UNSAFE.sub(percent_encoded, clip_id)
        parts = path.encode().split(b"/")
        sizes = list(map(len, parts))
        if max(sizes) > _MOST_NAME_BYTES or sum(sizes) > _MOST_PATH_BYTES or sizes[_MOST_FOLDERS:]:
            name = re.sub(r"[^\w-]", "_", clip_id[-_KEPT_LETTERS:])
            return f"{name}~{number}{ARRAY_SUFFIX}"
        folded = unicodedata.normalize("NFD", unicodedata.normalize("NFD", path).casefold())
        if folded in self._taken or not parts[-1]:
            return f"{path}~{number}{ARRAY_SUFFIX}"
        self._taken.add(folded)
        return path + ARRAY_SUFFIX


def write(table: Table, folder: Path, name: None, overwrite: bool) -> Exported:
    names, encoder, done = FileNames(), msgspec.json.Encoder(), 0
    with (
        staged(table.store.path, folder, [_FOLDER, _LIST], overwrite, table.inputs) as stage,
        (stage / _LIST).open("xb") as listing,
    ):
        (stage / _FOLDER).mkdir()
        for block in table.blocks("id", "samples", *table.labels.values()):
            places = list(range(done, done := done + len(block["id"])))
            for at, features in enumerate(table.clips(places)):
                file = f"{_FOLDER}/{names.of(block['id'][at], places[at])}"
                _save(f"{stage}/{file}", features)
                columns = {name: block[array][at] for name, array in table.labels.items()}
                line = {
                    "id": block["id"][at],
                    "file": file,
                    "frames": len(features),
                    "seconds": block["samples"].item(at) / table.audio.sample_rate,
                    "speaker": columns.pop("speaker", None),
                    "columns": columns,
                }
                listing.write(encoder.encode(line) + b"\n")
    return Exported(folder / _LIST, done)


def _save(path: str, features: NDArray[np.float32]) -> None:
    try:
        with open(path, "xb") as file:
            np.lib.format.write_array_header_1_0(
                file, np.lib.format.header_data_from_array_1_0(features)
            )
            file.write(features.data)  # `np.save` would not say why a write has failed
    except FileNotFoundError:
        Path(path).parent.mkdir(parents=True)
        _save(path, features)
