"""What a large store costs a sampler and a DataLoader's workers. `benchmarks.loading` runs this.

python -m benchmarks.loader_memory STORE MAX_FRAMES

A worker's memory is its USS, the pages that it shares with no process, and all of the buffers in
which it hands over batches.
"""

import itertools
import multiprocessing
import sys
import time
from typing import Any

import psutil
import torch
from torch.utils.data import DataLoader

_EPOCHS = 3
_BATCHES = 200


def worker_megabytes(dataset: Any, start: str, **options: Any) -> list[float]:
    """The larger of two workers, after the first batches of each epoch."""
    loader = DataLoader(
        dataset, num_workers=2, persistent_workers=True, multiprocessing_context=start, **options
    )
    sizes = []
    for _ in range(_EPOCHS):
        for _ in itertools.islice(loader, _BATCHES):
            pass
        workers = [psutil.Process(child.pid) for child in multiprocessing.active_children()]
        sizes.append(max(map(_own_bytes, workers)) / 1e6)
    return sizes


def _own_bytes(worker: psutil.Process) -> int:
    return sum(
        part.rss if part.path.startswith("/dev/shm/") else part.private_clean + part.private_dirty
        for part in worker.memory_maps()
    )


def main(path: str, max_frames: str) -> None:
    # Here, so that a spawned worker without a store does not import it.
    from distmfcc.integrations.torch import BucketSampler, StoreDataset, collate

    torch.set_num_threads(1)
    dataset = StoreDataset(path, ["speaker"])
    started = time.process_time()
    sampler = BucketSampler(dataset, int(max_frames))
    made = time.process_time()
    next(iter(sampler))
    print(
        f"{len(dataset):,} clips in {len(sampler):,} batches: {made - started:.1f} CPU seconds "
        f"to make the sampler, and {time.process_time() - made:.1f} to begin an epoch."
    )
    for start in ("fork", "spawn"):
        bare = worker_megabytes(range(8), start)[-1]
        sizes = worker_megabytes(dataset, start, batch_sampler=sampler, collate_fn=collate)
        added = ", then ".join(f"{size - bare:.0f}" for size in sizes)
        print(f"By {start}, a worker adds {added} MB to PyTorch's own {bare:.0f}.", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
