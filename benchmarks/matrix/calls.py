"""The cells that call `extract` on samples in memory."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import distmfcc
from benchmarks.corpus import CORES, RATE, read_speech
from benchmarks.peers import torchaudio_features
from benchmarks.resident import median_seconds
from benchmarks.tables import duration, print_table
from tests import oracle
from tests.peers import PEERS as TOOLS
from tests.support import options_of

Clips = list[NDArray[Any]]

_SECONDS_TO_SPEND = 0.08
_PINNED_SECONDS = 30
_LIST = tuple(np.arange(1, 17, 0.25))


class Cell(NamedTuple):
    preset: str
    seconds: tuple[float, ...]
    """Of each clip."""
    device: str
    is_resident: bool = False
    """The samples are tensors on the GPU, and the features stay there."""

    def labels(self) -> list[str]:
        clips = f"{self.seconds[-1]:,g} s"
        if len(self.seconds) > 1:
            clips = f"{len(self.seconds)} clips of {self.seconds[0]:g} to {self.seconds[-1]:.0f} s"
        where = f"extract, {self.device.upper()}"
        return [where, clips + ", on the GPU" * self.is_resident, f"`{self.preset}`"]


_INPUTS = [
    ("mfcc-12", (4.0,)),
    ("mfcc-39", _LIST),
    ("kaldi-mfcc", (0.3,)),
    ("kaldi-fbank", (12.0,)),
    ("lhotse-fbank", _LIST),
    ("librosa-mfcc", (30.0,)),
    ("torchaudio-mfcc", (600.0,)),
    ("psf-mfcc", (1.0,)),
    ("whisper", (30.0,)),
    ("whisper-128", (3600.0,)),
]
CELLS = [
    *(Cell(*each, device) for device in ("cpu", "gpu") for each in _INPUTS),
    *(Cell("mfcc-12", seconds, "gpu", is_resident=True) for seconds in ((4.0,), _LIST)),
]


def compare(cells: list[Cell], speech_folder: Path, seed: int) -> list[str]:
    """Returns the cells whose features are over their limits."""
    speech, random = read_speech(speech_folder, RATE), np.random.default_rng(seed)
    wrong = []

    def rows() -> Iterator[list[str]]:
        for cell in cells:
            clips = [
                np.resize(np.roll(speech, random.integers(len(speech))), round(each * RATE))
                / np.float32(32768)
                for each in cell.seconds
            ]
            if not _is_right(cell, clips[0][: 30 * RATE]):
                wrong.append(" | ".join(cell.labels()))
            given = _on_the_gpu(clips) if cell.is_resident else clips
            ours = _seconds(partial(_extract, cell, given))
            peers = _gpu_peers(cell, given) if cell.device == "gpu" else _cpu_peers(cell, given)
            theirs, name = min((_seconds(run), name) for name, run in peers)
            times = duration(ours), f"{name}: {duration(theirs)}", f"{theirs / ours:.1f}"
            yield [*cell.labels(), *times]

    print_table(["Call", "Samples", "Features", "distmfcc", "Best peer", "Ratio"], rows())
    return wrong


def _extract(cell: Cell, clips: list[Any]) -> Any:
    return distmfcc.extract(clips if clips[1:] else clips[0], RATE, cell.preset, cell.device)


def _is_right(cell: Cell, clip: NDArray[Any]) -> bool:
    errors = oracle.errors(
        _extract(cell, [clip]), oracle.features(clip, RATE, options_of(cell.preset))
    )
    return bool(np.less_equal(errors, oracle.TOLERANCES[cell.preset]).all())


def _seconds(call: Callable[[], object]) -> float:
    call()
    started = time.perf_counter()
    call()
    once = time.perf_counter() - started
    if once > 3 * _SECONDS_TO_SPEND:
        return once
    return median_seconds(call, max(3, int(_SECONDS_TO_SPEND / once)))


def _on_the_gpu(clips: Clips) -> list[Any]:
    import torch

    return [torch.from_numpy(each).cuda() for each in clips]


def _cpu_peers(cell: Cell, clips: Clips) -> Iterator[tuple[str, Callable[[], object]]]:
    import torch

    tool, compute = TOOLS[cell.preset], torchaudio_features(cell.preset, "cpu")
    tensors = [*map(torch.from_numpy, clips)]
    for threads in (1, CORES):
        torch.set_num_threads(threads)
        yield "torchaudio", lambda: [compute(each) for each in tensors]
    if clips[1:]:
        yield "torchaudio", lambda: compute(torch.nn.utils.rnn.pad_sequence(tensors, True))
    yield tool.module, lambda: [tool.features(each, RATE) for each in clips]


def _gpu_peers(cell: Cell, clips: list[Any]) -> Iterator[tuple[str, Callable[[], object]]]:
    """From the host, a single short clip is pinned already, as in a server's own buffer."""
    import torch

    compute = torchaudio_features(cell.preset)
    tensors = clips if cell.is_resident else [*map(torch.from_numpy, clips)]
    if not cell.is_resident and sum(cell.seconds) <= _PINNED_SECONDS:
        tensors = [each.pin_memory() for each in tensors]

    def run() -> None:
        there = [each.cuda(non_blocking=True) for each in tensors]
        features = compute(torch.nn.utils.rnn.pad_sequence(there, True) if there[1:] else there[0])
        torch.cuda.synchronize() if cell.is_resident else features.cpu()

    yield "torchaudio", run
