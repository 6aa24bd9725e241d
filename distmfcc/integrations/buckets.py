"""Cuts clips into batches of like length, and deals those to the ranks of a job.

Clips stand in a row of buckets, from the longest to the shortest. A batch is a stretch of that
row, and is cut so that it keeps its limits whichever of a bucket's clips fall into it. So an epoch
only has to shuffle each bucket, and every epoch has the same number of batches.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_COST_LEVELS = 16


class Bucket(NamedTuple):
    start: int
    stop: int
    shortest: int
    longest: int


def fill_buckets(lengths: NDArray[np.int64], spread: float) -> tuple[NDArray[Any], list[Bucket]]:
    """The row of clips, without those of no frames, and its buckets.

    No clip is shorter than the longest of its bucket by more than the share `spread`.
    """
    counts = np.bincount(lengths, minlength=1)
    present = np.flatnonzero(counts[1:]) + 1
    buckets: list[Bucket] = []
    start = 0
    while len(present):
        longest = int(present[-1])
        end = int(present.searchsorted(longest - int(longest * spread)))
        shortest = int(present[end])
        stop = start + int(counts[shortest : longest + 1].sum())
        buckets.append(Bucket(start, stop, shortest, longest))
        start, present = stop, present[:end]
    # Small numbers are sorted by radix, in linear time.
    bucket_of = np.full(len(counts), len(buckets), np.min_scalar_type(len(buckets)))
    for number, bucket in enumerate(buckets):
        bucket_of[bucket.shortest : bucket.longest + 1] = number
    row = bucket_of[lengths].argsort(kind="stable")[:start]
    return row.astype(np.min_scalar_type(len(lengths))), buckets


def cut_batches(
    buckets: list[Bucket], max_frames: int, max_clips: int | None, max_padding: float
) -> NDArray[np.int64]:
    """Where each batch starts in the row, and then where the last one stops."""
    cuts, at = [np.zeros(1, np.int64)], 0
    for number, bucket in enumerate(buckets):
        if at >= bucket.stop:
            continue
        size = min(max(1, max_frames // bucket.longest), max_clips or max_frames)
        cuts.append(np.arange(at + size, bucket.stop + 1, size))
        at += len(cuts[-1]) * size
        if at < bucket.stop:
            at = _top_up(buckets, number, at, size, max_padding)
            cuts.append(np.array([at]))
    return np.concatenate(cuts)


def _top_up(buckets: list[Bucket], first: int, start: int, size: int, max_padding: float) -> int:
    """Where the batch with a bucket's last clips stops. It takes shorter ones while it may."""
    longest, stop, spare = buckets[first].longest, start, 0.0
    for number in range(first, len(buckets)):
        bucket = buckets[number]
        taken = min(bucket.stop, start + size) - stop
        excess = longest - bucket.shortest - max_padding * longest
        if excess > 0:
            taken = min(taken, int(spare / excess))
        stop, spare = stop + taken, spare - taken * excess
        if stop < bucket.stop:
            break
    return stop


def deal(cuts: NDArray[np.int64], buckets: list[Bucket], ranks: int) -> NDArray[np.int64]:
    """The start and stop of each batch, as (steps, ranks, 2). A step's batches are of like cost.

    The largest batches are split until all ranks have as many. Only if every clip is then alone
    are the shortest repeated.
    """
    stops, longest = np.array([(bucket.stop, bucket.longest) for bucket in buckets]).T

    def costs(cuts: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.asarray(np.diff(cuts) * longest[stops.searchsorted(cuts[:-1], "right")])

    cuts = _split(cuts, costs(cuts), -(len(cuts) - 1) % ranks)
    count = len(cuts) - 1
    batches = np.concatenate([np.arange(count), count - 1 - np.arange(-count % ranks) % count])
    # Full batches cost about the same, so among them a step has neighbours in length.
    cost = costs(cuts)[batches]
    batches = batches[np.lexsort((batches, (cost.max() - cost) * _COST_LEVELS // cost.max()))]
    return np.stack([cuts[batches], cuts[batches + 1]], axis=-1).reshape(-1, ranks, 2)


def _split(cuts: NDArray[np.int64], costs: NDArray[np.int64], wanted: int) -> NDArray[np.int64]:
    """With up to `wanted` more cuts, each for the batch whose parts cost most."""
    sizes = np.diff(cuts)
    divisible = np.flatnonzero(sizes > 1)
    largest = divisible[np.argsort(-costs[divisible], kind="stable")[:wanted]].tolist()
    parts = dict.fromkeys(largest, 1)
    queue = [(-float(costs[batch]), batch) for batch in largest]
    while queue and wanted:
        _, batch = heapq.heappop(queue)
        parts[batch] += 1
        wanted -= 1
        if parts[batch] < sizes[batch]:
            heapq.heappush(queue, (-float(costs[batch]) / parts[batch], batch))
    more = [cuts[batch] + np.arange(1, n) * sizes[batch] // n for batch, n in parts.items()]
    return np.sort(np.concatenate([cuts, *more]))
