"""Times the command, `submit` and `extract` beside the best peer for each of many inputs."""

import argparse
import importlib
import multiprocessing
import re
import sys
from pathlib import Path

from benchmarks.corpus import CORES, in_a_fork
from benchmarks.matrix import calls, chart, jobs
from benchmarks.tables import describe_machine
from distmfcc.engines.gpu.detect import Driver, find_driver


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.matrix", description=__doc__)
    parser.add_argument("speech", type=Path, help="any folder of FLAC or WAV speech")
    parser.add_argument("--only", default="", help="a pattern to find in a row's first cells")
    parser.add_argument("--seed", type=int, default=1, help="for the clips' lengths and contents")
    parser.add_argument("--scale", type=float, default=1, help="of corpora over an hour")
    parser.add_argument("--work", type=Path, default="/dev/shm", help="where all files go")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the headline cell in")
    options = parser.parse_args()
    multiprocessing.set_start_method("fork")  # the peers' fastest
    for module in ("torchaudio", "lhotse"):  # once, for all the forks
        importlib.import_module(module)

    driver: Driver = in_a_fork(find_driver)
    describe_machine(driver)

    def is_wanted(cell: jobs.Cell | calls.Cell) -> bool:
        can_run = bool(driver.gpus) or cell.device == "cpu"
        return can_run and bool(re.search(options.only, " | ".join(cell.labels())))

    def draw(seconds: jobs.Seconds) -> None:
        if options.chart:
            title = f"1,000 hours of FLAC to MFCCs: {driver.gpus[0].name}, {CORES} cores"
            chart.draw(options.chart, title, seconds)

    wrong = []
    if cells := [cell.scaled(options.scale) for cell in jobs.CELLS if is_wanted(cell)]:
        wrong += jobs.compare(cells, options.speech, options.work, options.seed, draw)
    if chosen := list(filter(is_wanted, calls.CELLS)):
        wrong += in_a_fork(calls.compare, chosen, options.speech, options.seed)
    if wrong:
        sys.exit("Error: over the limits of accuracy:\n" + "\n".join(wrong))


if __name__ == "__main__":
    main()
