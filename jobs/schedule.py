"""Makes a store for each folder of a corpus, such as its splits or languages, one after another.

    python jobs/schedule.py jobs/audio out/by-accent

Run it again after an interruption, or every night on a corpus that grows: it does what is left.
"""

import argparse
import sys
from pathlib import Path

import distmfcc


def run_to_its_end(job: distmfcc.Job) -> distmfcc.Report:
    run = distmfcc.submit(job)
    while not run.wait(timeout=60):
        print(f"{job.output.name}: {run.progress}", flush=True)
    return run.result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("stores", type=Path)
    parser.add_argument("--preset", default="lhotse-fbank")
    parser.add_argument("--scheduler", help="the address of a Dask cluster to join")
    arguments = parser.parse_args()
    folders = sorted(path for path in arguments.corpus.glob("[!.]*") if path.is_dir())
    if not folders:
        parser.error(f"{arguments.corpus} has no folders")

    to_look_at = []
    for folder in folders:
        try:
            job = distmfcc.Job(
                input=folder,
                output=arguments.stores / f"{folder.name}.zarr",
                features=arguments.preset,
                cluster={"scheduler": arguments.scheduler},
            )
            report = run_to_its_end(job)
        except distmfcc.DistmfccError as error:  # refused or stopped; the others may still run
            print(f"{folder.name}: {error}", file=sys.stderr)
            to_look_at.append(folder.name)
            continue
        print(f"{folder.name}: {report.clips} stored, {len(report.failures)} failed")
        if not report.ok:
            to_look_at.append(folder.name)
    if to_look_at:
        print(f"Look at: {', '.join(to_look_at)}", file=sys.stderr)
    return 1 if to_look_at else 0


if __name__ == "__main__":
    sys.exit(main())
