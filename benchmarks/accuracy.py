"""Prints how far each preset is from the float64 oracle, and from the tool that it matches."""

import argparse
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import distmfcc
from benchmarks.tables import print_table
from tests import oracle
from tests.peers import PEERS, read_clips
from tests.support import RATE, options_of

Arrays = list[NDArray[Any]]


def worst_errors(actual: Arrays, expected: Arrays) -> str:
    largest, relative = np.max(list(map(oracle.errors, actual, expected)), axis=0)
    return f"{largest:.1e} / {relative:.1e}"


def row_of(preset: str, clips: Arrays, device: str) -> list[str]:
    ours, peer = distmfcc.extract(clips, RATE, preset, device), PEERS[preset]
    exact = [oracle.features(clip, RATE, options_of(preset)) for clip in clips]
    against_tool = "-"
    if find_spec(peer.module):
        against_tool = worst_errors(ours, [peer.features(clip, RATE) for clip in clips])
    limits = "{:.1e} / {:.1e}".format(*oracle.TOLERANCES[preset])
    return [f"`{preset}`", worst_errors(ours, exact), against_tool, limits]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder of mono FLAC or WAV speech at 16 kHz")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    options = parser.parse_args()

    clips = []
    for name, (samples, rate) in read_clips(options.speech).items():
        if rate != RATE or samples.ndim != 1 or not len(samples):
            parser.error(f"{name} is not mono speech at 16 kHz, which is all that Whisper takes")
        clips.append(samples)
    if not clips:
        parser.error(f"{options.speech} holds no FLAC or WAV files")

    print(
        f"Largest / relative error on the {options.device.upper()}, in the worst of "
        f"{len(clips):,} clips ({sum(map(len, clips)) / RATE:,.0f} s)\n"
    )
    heading = ["Preset", "Against float64", "Against the tool", "Limits"]
    print_table(heading, (row_of(preset, clips, options.device) for preset in PEERS))


if __name__ == "__main__":
    main()
