"""Builds a corpus and times distmfcc beside its peers, in one run."""

import argparse
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, get_args

from benchmarks import interfaces, peers, planning, readers, resident
from benchmarks.corpus import CORES, RATE, Work, build_corpus, evict
from benchmarks.packings import PACKINGS, pack
from benchmarks.whole_job import OVER_THE_LIMITS, time_command
from distmfcc.engines.gpu.detect import Driver, find_driver
from distmfcc.presets import PRESETS
from distmfcc.store.encoding import Dtype

OURS = {"gpu": "distmfcc, GPU", "cpu": "distmfcc, CPU"}
PEERS: dict[str, tuple[str, Callable[..., float]]] = {
    "script": ("DataLoader + torchaudio, GPU", peers.script),
    "lhotse-gpu": ("Lhotse, GPU batches", peers.lhotse_gpu),
    "lhotse": ("Lhotse, CPU, its default MFCC", peers.lhotse_cpu),
    "lhotse-same": ("Lhotse, CPU, the sizes of mfcc-12", peers.lhotse_cpu_same_sizes),
    "decode": ("Only decoding, on all cores", peers.decode_only),
    "io": ("Only reading and writing", peers.read_and_write),
}
PARTS = [*OURS, *PEERS, "interfaces", "resident", "flashmel", "readers", "plan"]
NEED_A_GPU = {"gpu", "script", "lhotse-gpu", "resident", "flashmel"}


def in_a_fork(function: Callable[..., Any], *arguments: Any) -> Any:
    """Peers fork workers of their own, so this process must never touch CUDA."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def time_whole_jobs(parts: list[str], options: argparse.Namespace) -> list[str]:
    rows, work = [], Work(options.preset, options.rate, tuple(options.speeds), options.dtype)
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        loose, seconds = Path(folder, "corpus"), options.clip_seconds
        seconds = seconds or (3600 if options.packing == "segments" else None)
        durations = build_corpus(
            options.speech, loose, options.hours, options.format, seconds, work.rate
        )
        corpus = pack(loose, durations, options.packing)
        before = partial(evict, corpus.units if options.cold else [])
        for part in parts:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                if part in OURS:
                    name, share = OURS[part], corpus
                    seconds = time_command(corpus, Path(scratch), part, work, before, options.again)
                else:
                    name, peer = PEERS[part]
                    hours = options.lhotse_hours if "lhotse" in part else None
                    fraction = 1 if part == "io" else (hours or options.peer_hours) / options.hours
                    share = corpus.share(fraction, peers.LOADERS if part == "script" else CORES)
                    peer = partial(peers.script, work=work) if part == "script" else peer
                    before()
                    seconds = in_a_fork(peer, share, Path(scratch))
            audio = share.seconds
            print(f"{name}: {seconds:.2f} s, {audio / seconds:,.0f}x", file=sys.stderr)
            rows.append(
                f"| {name} | {audio / 3600:,.1f} | {seconds:.1f} | {audio / seconds:,.0f} |"
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("speech", type=Path, help="any folder of FLAC or WAV speech")
    parser.add_argument(
        "--hours", type=float, default=500, help="of the corpus, at 61 MB each as FLAC"
    )
    parser.add_argument("--peer-hours", type=float, default=100, help="the part that peers get")
    parser.add_argument("--lhotse-hours", type=float, help="default: the peers' part")
    parser.add_argument("--format", choices=["flac", "wav", "mp3", "opus"], default="flac")
    parser.add_argument("--packing", choices=PACKINGS, default="files")
    parser.add_argument("--clip-seconds", type=float, help="of a file; default: 12, or 3600")
    parser.add_argument("--clips", type=int, default=10_000_000, help="in the manifests of `plan`")
    parser.add_argument("--rate", type=int, default=RATE, help="of the files, in Hz")
    parser.add_argument("--speeds", type=float, nargs="+", default=[1.0])
    parser.add_argument("--preset", choices=PRESETS, default="mfcc-12")
    parser.add_argument("--dtype", choices=get_args(Dtype), default="float32", help="as stored")
    parser.add_argument("--cold", action="store_true", help="empty the page cache before each job")
    parser.add_argument("--again", action="store_true", help="also time reruns, on loose files")
    parser.add_argument("--work", type=Path, default="/dev/shm", help="where all files go")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="default: all that can run here")
    options = parser.parse_args()
    multiprocessing.set_start_method("fork")  # the peers' fastest

    driver: Driver = in_a_fork(find_driver)
    parts = options.only or [part for part in PARTS if driver.gpus or part not in NEED_A_GPU]
    is_other_work = (
        Work(options.preset, speeds=tuple(options.speeds), dtype=options.dtype) != Work()
    )
    is_archived = options.packing not in ("files", "segments")
    if (is_other_work or is_archived) and set(parts) - {*OURS, "script"}:
        parser.error("--speeds, --preset, --dtype and archives need --only with gpu, cpu or script")
    whole_jobs = [part for part in parts if part in OURS | PEERS]
    rows = time_whole_jobs(whole_jobs, options) if whole_jobs else []
    print(f"\n{CORES} cores, {', '.join(gpu.name for gpu in driver.gpus) or 'no GPU'}\n")
    if rows:
        heading = ["| Files to features | Hours | Seconds | x real time |", "| --- " * 4 + "|"]
        print(*heading, *rows, "", sep="\n", flush=True)
    if "interfaces" in parts:
        devices = ["cpu", "gpu"] if driver.gpus else ["cpu"]
        in_a_fork(interfaces.compare, options.speech, options.work, devices)
    if "resident" in parts:
        in_a_fork(resident.compare_with_torchaudio)
    if "flashmel" in parts:
        in_a_fork(resident.compare_with_flashmel)
    if "readers" in parts:
        readers.compare(options.speech, options.work)
    if "plan" in parts:
        planning.time_plans(options.work, options.clips)
    if OVER_THE_LIMITS:
        sys.exit(f"Error: features differ from the oracle by {'; '.join(OVER_THE_LIMITS)}")


if __name__ == "__main__":
    main()
