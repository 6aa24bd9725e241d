"""Builds a corpus and times distmfcc beside its peers, in one run."""

import argparse
import multiprocessing
import sys
from functools import partial
from pathlib import Path
from typing import get_args

from benchmarks import planning, readers, resident
from benchmarks.codecs import CODECS
from benchmarks.corpus import RATE, Work, build_corpus, evict, in_a_fork, scratch_folder
from benchmarks.packings import PACKINGS, pack
from benchmarks.peers import PEERS
from benchmarks.tables import describe_machine, print_table
from benchmarks.whole_job import time_command
from distmfcc.engines.gpu.detect import Driver, find_driver
from distmfcc.presets import PRESETS
from distmfcc.store.encoding import Dtype

OURS = {"gpu": "distmfcc, GPU", "cpu": "distmfcc, CPU"}
PARTS = [*OURS, *PEERS, "resident", "flashmel", "readers", "plan"]
NEED_A_GPU = {"gpu", "script", "lhotse-gpu", "resident", "flashmel"}


def compare_whole_jobs(parts: list[str], options: argparse.Namespace) -> bool:
    """Returns whether our features are within their limits."""
    work = Work(options.preset, options.rate, tuple(options.speeds), options.dtype)
    rows, are_right = [], True
    with scratch_folder(options.work) as folder:
        loose, seconds = folder / "corpus", options.clip_seconds
        seconds = seconds or (3600 if options.packing == "segments" else None)
        durations = build_corpus(
            options.speech, loose, options.hours, options.format, seconds, work.rate
        )
        corpus = pack(loose, durations, options.packing)
        before = partial(evict, corpus.units if options.cold else [])
        for part in parts:
            with scratch_folder(folder) as scratch:
                if part in OURS:
                    name, share = OURS[part], corpus
                    timing = time_command(corpus, scratch, part, work, before, options.again)
                    seconds, notes = timing.seconds, [timing.memory, timing.error]
                    are_right &= timing.is_within_limits
                else:
                    name, run, _, workers, _ = PEERS[part]
                    hours = options.lhotse_hours if "lhotse" in part else None
                    fraction = 1 if part == "io" else (hours or options.peer_hours) / options.hours
                    share, notes = corpus.share(fraction, workers), ["", ""]
                    before()
                    seconds = in_a_fork(run, share, scratch, work)
            audio = share.seconds
            rate = f"{audio / seconds:,.0f}"
            rows.append([name, f"{audio / 3600:,.1f}", f"{seconds:.1f}", rate, *notes])
    heading = ["Files to features", "Hours", "Seconds", "x real time", "Host / GPU GB", "Error"]
    print_table(heading, rows)
    return are_right


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("speech", type=Path, help="any folder of FLAC or WAV speech")
    parser.add_argument(
        "--hours", type=float, default=500, help="of the corpus, at 61 MB each as FLAC"
    )
    parser.add_argument("--peer-hours", type=float, default=100, help="the part that peers get")
    parser.add_argument("--lhotse-hours", type=float, help="default: the peers' part")
    parser.add_argument("--format", choices=CODECS, default="flac")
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
    describe_machine(driver)
    are_right = compare_whole_jobs(whole_jobs, options) if whole_jobs else True
    if "resident" in parts:
        in_a_fork(resident.compare_with_torchaudio)
    if "flashmel" in parts:
        in_a_fork(resident.compare_with_flashmel)
    if "readers" in parts:
        readers.compare(options.speech, options.work)
    if "plan" in parts:
        planning.time_plans(options.work, options.clips)
    if not are_right:
        sys.exit("Error: a clip differs from the oracle by more than its preset's limits.")


if __name__ == "__main__":
    main()
