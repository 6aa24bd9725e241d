"""What a store costs a process that has not used it. `benchmarks.reading` runs this.

python -m benchmarks.fresh_reader first STORE CLIP | spawn PICKLE | fork PICKLE
"""

import os
import pickle
import random
import sys
import time
from pathlib import Path
from typing import Any

import psutil

_ROUNDS = 2
_READS = 6_000


def first_clip(path: str, clip: str) -> None:
    started = time.perf_counter()
    import distmfcc

    open_store = distmfcc.Store
    imported = time.perf_counter()
    open_store(path)[int(clip) if clip.isdecimal() else clip]
    done = time.perf_counter()
    print(f"{done - started:.2f} s, of which {imported - started:.2f} s are imports")


def read_at_random(store: Any, before: int) -> None:
    """The first round meets nearly every chunk of the index, so the second shows any growth."""
    added = []
    for _ in range(_ROUNDS):
        positions = random.choices(range(len(store)), k=_READS)
        ids = [store.metadata(position)["id"] for position in positions[: _READS // 3]]
        rates = []
        for clips in (positions, ids):
            started = time.process_time()
            for clip in clips:
                store[clip]
            rates.append(len(clips) / (time.process_time() - started))
        added.append(f"{(_own_bytes() - before) / 1e6:.0f}")
    print(
        f"adds {', then '.join(added)} MB; {rates[0]:,.0f} clips/s, or {rates[1]:,.0f} by id",
        flush=True,
    )


def _own_bytes() -> int:
    """Those that no other process shares."""
    return int(psutil.Process().memory_full_info().uss)


def main(way: str, path: str, *clip: str) -> None:
    if way == "first":
        return first_clip(path, *clip)
    before = _own_bytes()
    store = pickle.loads(Path(path).read_bytes())
    if way == "spawn":
        return read_at_random(store, before)
    store[0]
    if os.fork():
        os.wait()
    else:
        read_at_random(store, _own_bytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
