"""python -m tests.faults --rounds 200 --device cpu --seed 0 --parallel 2"""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.faults.corpus import Corpus
from tests.faults.disks import MountRefused
from tests.faults.processes import adopt_orphans
from tests.faults.rounds import play
from tests.faults.script import SCENARIOS, Script
from tests.faults.summary import summary

_TASKS = {"cpu": 8, "gpu": 24}  # more would be too large a job to run in-process


def play_all(scripts, corpus, parallel=1, stop_limit=10):
    """Yields the results in order."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(parallel, spawn, adopt_orphans) as pool:
        yield from pool.map(partial(play, corpus=corpus, stop_limit=stop_limit), scripts)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--device", choices=list(_TASKS), default="cpu")
    parser.add_argument("--seed", type=int, default=0, help="of the first round; the next has +1")
    parser.add_argument("--parallel", type=int, default=1, help="rounds at a time")
    parser.add_argument("--scenario", choices=SCENARIOS, default=SCENARIOS[0])
    parser.add_argument("--stop-limit", type=float, default=10, help="seconds to stop a run in")
    given = parser.parse_args()
    device, tasks = given.device, _TASKS[given.device]
    seeds = range(given.seed, given.seed + given.rounds)
    scripts = [Script.draw(seed, given.scenario, device, tasks) for seed in seeds]

    folder, results = Path(tempfile.mkdtemp(prefix="faults-")), []
    try:
        corpus = Corpus.make(folder, device, tasks, {script.job for script in scripts})
        for result in play_all(scripts, corpus, given.parallel, given.stop_limit):
            results.append(result)
            seed = result.script.seed
            outcome = f"{result.statuses}, {result.cpu_seconds:.0f} CPU-s"
            print(f"{seed}: {result.script} -> {outcome}", file=sys.stderr, flush=True)
            if result.violation:
                print(
                    f"Violation: {result.violation}\n  Logs: {folder}/round-{seed}\n  Again: "
                    f"{parser.prog} --scenario {given.scenario} --device {device} --seed {seed} "
                    "--rounds 1",
                    flush=True,
                )
    except MountRefused as error:
        parser.error(str(error))
    finally:
        if not (has_failed := any(result.violation for result in results)):
            shutil.rmtree(folder)
    print(summary(results))
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
