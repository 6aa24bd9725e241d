"""What users would run instead. Each takes a corpus and a scratch folder, and returns its seconds.

Imports, CUDA's start and Lhotse's manifests are left out of that time, in the peers' favour.
"""

import functools
import math
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from benchmarks import codecs
from benchmarks.corpus import CORES, RATE, Work, in_forks
from benchmarks.packings import Corpus
from distmfcc.dsp.recipe import build_recipe
from distmfcc.presets import PRESETS
from distmfcc.store.encoding import lead_rows
from tests.peers import PEERS as TOOLS

FRAME, HOP, BANDS = 512, 256, 40
LOADERS = max(1, CORES - 1)

_ROW_BYTES = 12 * 4
_SHARD_BYTES = 12 << 20
_READS_AHEAD = 32
_FILES_SAMPLED = 2_000
_BATCH_CLIPS, _BATCH_SECONDS = 128, 128 * 16.5
_SORTED_FROM_SECONDS = 60
_FEW_FILES = 32


def torchaudio_features(preset: str, device: str = "cuda") -> Any:
    """The sizes and stages of a preset, but no pre-emphasis, DC removal, energy or CMVN."""
    import torch
    from torchaudio import functional, transforms

    options = PRESETS[preset].options
    recipe = build_recipe(options, RATE)
    mel = {
        "n_fft": recipe.fft_size,
        "win_length": recipe.framing.length,
        "hop_length": recipe.framing.hop,
        "n_mels": len(recipe.mel),
        "center": recipe.framing.start < 0 and recipe.framing.rule != "lhotse-mid",
        "window_fn": torch.hamming_window,
    }
    has_clamp = recipe.clamp_range is not None
    if options.kind == "mfcc":
        count = options.cepstra.first + options.cepstra.count
        static = transforms.MFCC(RATE, count, log_mels=not has_clamp, melkwargs=mel).to(device)
    else:
        bands = transforms.MelSpectrogram(RATE, **mel).to(device)

        def static(samples: Any) -> Any:
            logs = bands(samples).clamp_(1e-10).log_()
            return logs.clamp_(logs.amax((-2, -1), keepdim=True) - 18) if has_clamp else logs

    def with_deltas(samples: Any) -> Any:
        blocks = [static(samples)]
        for _ in range(options.deltas.order):
            blocks.append(functional.compute_deltas(blocks[-1]))
        return torch.cat(blocks, -2)

    return with_deltas if options.deltas.order else static


def script(corpus: Corpus, scratch: Path, work: Work) -> float:
    """DataLoader workers decode, torchaudio computes on the GPU, and one flat file takes it all.

    It resamples there too, with torchaudio's default filter, which is far shorter than soxr's,
    and converts to the stored type before the download.
    """
    import torch
    import torchaudio

    compute = torchaudio_features(work.preset)
    framing = build_recipe(PRESETS[work.preset].options, RATE).framing
    rates = [round(work.rate * speed) for speed in work.speeds]
    resamplers = [torchaudio.transforms.Resample(rate, RATE).cuda() for rate in rates]
    for resample in resamplers:
        warm = compute(resample(torch.randn(2, work.rate, device="cuda"))).transpose(1, 2)
        _converted(warm, [1, 1], work.dtype)

    class Units(torch.utils.data.IterableDataset):  # type: ignore[misc]
        """Each worker reads its shards or recordings from start to end, once."""

        def __iter__(self) -> Iterator[NDArray[np.int16]]:
            for unit in corpus.units[torch.utils.data.get_worker_info().id :: LOADERS]:
                yield from corpus.decoded(unit)

    is_loose = corpus.packing == "files"
    batches = _batches([own[0].seconds for own in corpus.clips.values()])
    loaders = min(LOADERS, len(batches)) if is_loose else LOADERS
    all_are_up = multiprocessing.Barrier(loaders + 1)
    loader = torch.utils.data.DataLoader(
        corpus.units if is_loose else Units(),
        **({"batch_sampler": batches} if is_loose else {"batch_size": _BATCH_CLIPS}),
        num_workers=loaders,
        collate_fn=_decode_and_pad if is_loose else _pad,
        pin_memory=True,
        worker_init_fn=None if corpus.is_whole else lambda _: all_are_up.wait(),
    )
    started = time.perf_counter()
    loaded = iter(loader)
    if not corpus.is_whole:  # or scaling up would count the workers' start many times
        all_are_up.wait()
        started = time.perf_counter()
    with (scratch / "features").open("wb") as out:
        for batch, lengths in loaded:
            samples = batch.cuda(non_blocking=True)
            samples = samples if samples.is_floating_point() else samples / 32768
            for rate, resample in zip(rates, resamplers, strict=True):
                frames = [1 + (n * RATE // rate - framing.length) // framing.hop for n in lengths]
                stored = _converted(compute(resample(samples)).transpose(1, 2), frames, work.dtype)
                for rows, count in zip(stored.cpu().numpy(), frames, strict=True):
                    out.write(rows[: lead_rows(work.dtype) + count])
    return time.perf_counter() - started


def torchaudio_pool(corpus: Corpus, scratch: Path, work: Work) -> float:
    import torch

    torch.set_num_threads(1)
    compute = torchaudio_features(work.preset, "cpu")
    return _in_a_pool(corpus, scratch, work, lambda each: compute(torch.from_numpy(each)).numpy().T)


def tool_pool(corpus: Corpus, scratch: Path, work: Work) -> float:
    """With the tool whose numbers the preset gives."""
    compute = functools.partial(TOOLS[work.preset].features, rate=RATE)
    return _in_a_pool(corpus, scratch, work, compute)


def decode_only(corpus: Corpus, scratch: Path, work: Work) -> float:
    """A process for each core decodes whole files with soundfile, and drops the samples."""
    with multiprocessing.Pool(CORES) as pool:
        pool.map(_decode, corpus.units[:CORES], 1)
        started = time.perf_counter()
        pool.map(_decode, corpus.units, max(1, len(corpus.units) // (200 * CORES)))
        return time.perf_counter() - started


def read_and_write(corpus: Corpus, scratch: Path, work: Work) -> float:
    """Only the I/O of a job: reads every file, and durably writes as many bytes as its features.

    A process for each core keeps many reads in flight, while threads do the writing.
    """
    files = corpus.units
    info = [soundfile.info(path) for path in files[:_FILES_SAMPLED]]
    feature_bytes = sum(each.frames for each in info) / HOP * _ROW_BYTES
    written_per_read = feature_bytes / sum(map(os.path.getsize, files[:_FILES_SAMPLED]))

    def write(path: Path, content: bytes) -> None:
        with path.open("wb") as out:
            out.write(content)
            out.flush()
            os.fsync(out.fileno())

    def copy_share(share: int) -> None:
        buffer, owed, writes = bytearray(1 << 20), 0.0, []
        content = os.urandom(1 << 16) * (_SHARD_BYTES >> 16)
        with ThreadPoolExecutor(2) as writers:
            for first in range(share * _READS_AHEAD, len(files), CORES * _READS_AHEAD):
                opened = [
                    os.open(path, os.O_RDONLY) for path in files[first : first + _READS_AHEAD]
                ]
                for descriptor in opened:
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
                for descriptor in opened:
                    while count := os.readv(descriptor, [buffer]):
                        owed += count * written_per_read
                    os.close(descriptor)
                if owed >= len(content):
                    writes.append(writers.submit(write, scratch / str(first), content))
                    owed -= len(content)
            write(scratch / f"last-{share}", content[: int(owed)])
        for each in writes:
            each.result()

    started = time.perf_counter()
    in_forks(copy_share, CORES)
    return time.perf_counter() - started


def lhotse_cpu(corpus: Corpus, scratch: Path, work: Work, **config: Any) -> float:
    from lhotse import Mfcc, MfccConfig, NumpyHdf5Writer

    cuts = _cuts(corpus)
    with ProcessPoolExecutor(CORES) as pool:
        started = time.perf_counter()
        cuts.compute_and_store_features(
            Mfcc(MfccConfig(**config)),
            scratch / "features",
            num_jobs=CORES,
            storage_type=NumpyHdf5Writer,
            executor=pool,
            progress_bar=False,
        )
        return time.perf_counter() - started


def lhotse_cpu_same_sizes(corpus: Corpus, scratch: Path, work: Work) -> float:
    """With the frames and filters of mfcc-12, which are less work than Lhotse's defaults."""
    sizes = {"frame_length": FRAME / RATE, "frame_shift": HOP / RATE, "num_filters": BANDS}
    return lhotse_cpu(corpus, scratch, work, **sizes)


def lhotse_gpu(corpus: Corpus, scratch: Path, work: Work) -> float:
    from lhotse import Mfcc, MfccConfig, NumpyHdf5Writer

    cuts, extractor = _cuts(corpus), Mfcc(MfccConfig(device="cuda"))
    extractor.extract(np.ones((1, RATE), np.float32), RATE)
    started = time.perf_counter()
    cuts.compute_and_store_features_batch(
        extractor,
        scratch / "features",
        batch_duration=2000,
        num_workers=LOADERS,
        storage_type=NumpyHdf5Writer,
    )
    return time.perf_counter() - started


class Peer(NamedTuple):
    label: str
    run: Callable[[Corpus, Path, Work], float]
    start_up: str = ""
    """The least that a script must do first."""
    workers: int = CORES
    pace: float = 1
    """Roughly, beside the script's. A slower one is timed on less."""


PEERS = {
    "script": Peer(
        "DataLoader + torchaudio", script, "import torch, torchaudio; torch.ones(1).cuda()", LOADERS
    ),
    "torchaudio": Peer("torchaudio on all cores", torchaudio_pool, "import torchaudio", pace=0.5),
    "tool": Peer("The preset's tool", tool_pool, "import scipy.fft, {tool}"),
    "lhotse-gpu": Peer("Lhotse on the GPU", lhotse_gpu, pace=0.15),
    "lhotse": Peer("Lhotse, its default MFCC", lhotse_cpu),
    "lhotse-same": Peer("Lhotse on all cores", lhotse_cpu_same_sizes, "import lhotse", pace=0.3),
    "decode": Peer("Only decoding", decode_only),
    "io": Peer("Only reading and writing", read_and_write),
}


@functools.cache
def seconds_to_run(statements: str) -> float:
    """In a new interpreter, from launch to exit."""
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import soundfile; {statements}"], check=True)
    return time.perf_counter() - started


def _batches(seconds: list[float]) -> list[list[int]]:
    """Padded, each is up to as much audio as 128 of LibriSpeech's clips. All loaders get as many.

    Long files are sorted by length first, or padding would be most of the work.
    """
    longest = max(seconds)
    per_loader = len(seconds) * longest / LOADERS
    room = per_loader / math.ceil(per_loader / _BATCH_SECONDS)
    is_sorted = longest > _SORTED_FROM_SECONDS
    left = np.argsort(seconds)[::-1] if is_sorted else np.arange(len(seconds))
    batches = []
    while len(left):
        count = max(1, round(room / (seconds[left[0]] if is_sorted else longest)))
        batches.append(left[:count].tolist())
        left = left[count:]
    return batches


def _in_a_pool(
    corpus: Corpus, scratch: Path, work: Work, compute: Callable[[NDArray[Any]], NDArray[Any]]
) -> float:
    """A process for each core, or just this one for a few files. Each writes one flat file."""
    files = sorted(corpus.units, key=lambda unit: -corpus.clips[unit][0].seconds)
    shares = CORES if len(files) > _FEW_FILES else 1

    def take_share(share: int) -> None:
        with (scratch / str(share)).open("wb") as out:
            for path in files[share::shares]:
                samples = codecs.read(path, "float32")
                samples = samples if work.rate == RATE else soxr.resample(samples, work.rate, RATE)
                out.write(np.ascontiguousarray(compute(samples), np.float32).data)

    compute(np.ones(RATE, np.float32))
    started = time.perf_counter()
    in_forks(take_share, shares) if shares > 1 else take_share(0)
    return time.perf_counter() - started


def _converted(features: Any, frames: list[int], dtype: str) -> Any:
    """Of a padded batch of (clips, frames, dims), and contiguous. uint8 starts with its scaling."""
    import torch

    if dtype == "float32":
        return features.contiguous()
    if dtype == "float16":
        return features.to(torch.float16, memory_format=torch.contiguous_format)
    clips, longest, dims = features.shape
    ends = torch.tensor(frames, device=features.device)[:, None, None]
    is_real = torch.arange(longest, device=features.device)[:, None] < ends
    lowest, highest = features.where(is_real, features[:, :1]).aminmax(dim=1, keepdim=True)
    scales = ((highest - lowest) / 255).clamp_(1e-30)
    levels = ((features - lowest) / scales).round_().clamp_(0, 255).byte()
    scaling = torch.cat([lowest, scales], 1).contiguous().view(torch.uint8)
    return torch.cat([scaling.reshape(clips, -1, dims), levels], 1).contiguous()


def _decode(path: str) -> None:
    soundfile.read(path, dtype="float32")


def _decode_and_pad(paths: list[str]) -> tuple[Any, list[int]]:
    return _pad([codecs.read(path, "int16") for path in paths])


def _pad(clips: list[NDArray[Any]]) -> tuple[Any, list[int]]:
    import torch

    padded = torch.nn.utils.rnn.pad_sequence([*map(torch.from_numpy, clips)], batch_first=True)
    return padded, list(map(len, clips))


def _cuts(corpus: Corpus) -> Any:
    import torch
    from lhotse import CutSet, MonoCut, Recording

    torch.set_num_threads(1)
    with multiprocessing.Pool(CORES) as pool:
        recordings = pool.map(Recording.from_file, corpus.units, 64)
    cuts = [
        MonoCut(clip.id, clip.start, clip.seconds, 0, recording=recording)
        for unit, recording in zip(corpus.units, recordings, strict=True)
        for clip in corpus.clips[unit]
    ]
    return CutSet([cut if cut.sampling_rate == RATE else cut.resample(RATE) for cut in cuts])
