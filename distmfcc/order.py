"""Checks a job against the world, writing nothing, and settles how it will run."""

import os
import time
from dataclasses import dataclass

from distmfcc.engines.gpu.detect import choose_device, find_driver
from distmfcc.errors import JobError
from distmfcc.job import Job
from distmfcc.plan import costs
from distmfcc.report import Report, plural
from distmfcc.sources.listing import Listing, list_clips
from distmfcc.store.destination import Found, inspect_output, locked
from distmfcc.store.reader import Store

SMALL_JOB_BYTES = 256 << 20
"""Below this, about four hours of FLAC, starting a cluster costs more than it saves."""


@dataclass(frozen=True)
class Order:
    """A job that has been accepted."""

    job: Job
    listing: Listing
    fingerprint: str
    submitted_at: float
    is_finished: bool
    in_process: bool
    device: str
    """`auto` only on a joined cluster, whose workers settle it."""
    unused_gpu: str | None
    """Why a GPU that is present goes unused."""

    def report(self) -> Report:
        """On the finished store, as a reader sees it."""
        store = Store(self.job.output)
        return Report(
            output=store.path,
            clips=len(store),
            hours=float(store.durations.sum()) / 3600,
            failures=dict(store.failures),
            allow_failures=self.job.allow_failures,
            passed_over=self.listing.passed_over,
            seconds=time.time() - self.submitted_at,
        )


def accept(job: Job, has_client: bool) -> Order:
    submitted_at = time.time()
    cluster = job.cluster
    joins = has_client or cluster.scheduler is not None
    _check_cluster_options(job, has_client, joins)
    if cluster.device == "gpu" and not joins:
        choose_device("gpu")  # refuse before a listing that may take minutes

    listing = list_clips(job.input, job.ids, job.output)
    fingerprint = listing.clips.fingerprint()
    found = inspect_output(job.output, job.stored_options(), fingerprint)
    if found is not Found.FINISHED and os.path.isdir(job.output):
        with locked(job.output):
            pass

    is_small = costs(listing.clips.files).sum() < SMALL_JOB_BYTES
    in_process = bool(is_small) and not (joins or cluster.workers or cluster.dashboard)
    device, unused_gpu = (
        (cluster.device, None) if joins else choose_device(cluster.device, not in_process)
    )
    if device == "gpu" and not joins and (cluster.workers or 0) > len(find_driver().gpus):
        raise JobError(
            f"cluster.workers: {cluster.workers} workers need a GPU each, but this machine shows "
            f"{plural(len(find_driver().gpus), 'GPU')}. Lower it, or set cluster.device to cpu."
        )
    is_finished = found is Found.FINISHED
    return Order(
        job, listing, fingerprint, submitted_at, is_finished, in_process, device, unused_gpu
    )


def _check_cluster_options(job: Job, has_client: bool, joins: bool) -> None:
    if has_client and job.cluster.scheduler:
        raise JobError("cluster.scheduler: a client was passed as well. Give only one of them.")
    for option in ("workers", "dashboard"):
        if joins and getattr(job.cluster, option):
            raise JobError(
                f"cluster.{option}: this is for a cluster that the job starts, but it joins a "
                "running one. Leave it out."
            )
