"""Times `distmfcc.verify` beside plain reading of the same files.

python -m benchmarks.scrub STORE
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import distmfcc
from benchmarks.corpus import evict

_ROUNDS = 5


def _read(files: list[Path]) -> None:
    buffer = bytearray(4 << 20)
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def main(store: Path) -> None:
    files = [path for path in store.rglob("*") if path.is_file()]
    gigabytes = sum(path.stat().st_size for path in files) / 1e9
    print(f"{distmfcc.verify(store)} {gigabytes:.2f} GB")
    ways: dict[str, Callable[[], object]] = {
        "plain reading": lambda: _read(files),
        "verify": lambda: distmfcc.verify(store),
    }
    for place in ("disk", "page cache"):
        speeds: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(_ROUNDS):
            for name, way in ways.items():
                if place == "disk":
                    evict(list(map(str, files)))
                started = time.perf_counter()
                way()
                speeds[name].append(gigabytes / (time.perf_counter() - started))
        for name, each in speeds.items():
            spread = f"{min(each):.2f} to {max(each):.2f}"
            print(f"{name}, from the {place}: {statistics.median(each):.2f} GB/s ({spread})")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
