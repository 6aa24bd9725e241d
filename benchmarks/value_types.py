"""The size and the error of each stored type at 80 bins, beside lilcom's as Lhotse uses it."""

import argparse
from pathlib import Path
from typing import get_args

import numpy as np
import soundfile

import distmfcc
from distmfcc.store import encoding
from distmfcc.store.encoding import Rows

_LILCOM_FRAMES, _LILCOM_TICK_POWER = 500, -5  # LilcomChunkyWriter's


def stored(rows: Rows, name: str) -> tuple[int, Rows]:
    """A clip's bytes, and the values that they give back."""
    if name != "lilcom":
        return encoding.encode_clip(rows, name).nbytes, encoding.as_read(rows, name)
    import lilcom

    parts = np.split(rows.copy(), range(_LILCOM_FRAMES, len(rows), _LILCOM_FRAMES))
    packed = [lilcom.compress(part, _LILCOM_TICK_POWER) for part in parts]
    return sum(map(len, packed)), np.concatenate([*map(lilcom.decompress, packed)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.value_types", description=__doc__)
    parser.add_argument("speech", type=Path, help="any folder of 16 kHz FLAC speech")
    audio = [soundfile.read(file) for file in sorted(parser.parse_args().speech.rglob("*.flac"))]
    hours = sum(len(samples) / rate for samples, rate in audio) / 3600
    clips = [distmfcc.extract(samples, rate, "lhotse-fbank", "cpu") for samples, rate in audio]
    print(f"{len(clips):,} clips, {hours * 3600:,.0f} s\n")
    print("| Type | MB an hour | Largest error | RMS error |", "| --- " * 4 + "|", sep="\n")
    for name in (*get_args(encoding.Dtype), "lilcom"):
        sizes, read = zip(*(stored(rows, name) for rows in clips), strict=True)
        errors = np.concatenate(read) - np.concatenate(clips)
        largest, rms = np.abs(errors).max(), np.sqrt(np.square(errors, dtype=float).mean())
        print(f"| {name} | {sum(sizes) / hours / 1e6:.1f} | {largest:.2g} | {rms:.2g} |")


if __name__ == "__main__":
    main()
