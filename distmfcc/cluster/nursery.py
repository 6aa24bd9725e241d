"""A fork server for the workers of a local cluster.

It imports what they need once for all of them, and while the host is still importing Dask itself.
It never starts CUDA, so each worker can still choose its own GPU.
"""

import os
from contextlib import suppress
from multiprocessing import forkserver

ENVIRONMENT = {
    # Dask's own value gives freed memory back at once, so each large temporary faults it in anew.
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "6640",
}
"""What must be set before a worker's interpreter starts. The last four are Dask's defaults."""

DEVICE_VARIABLE = "DISTMFCC_PRELOAD_FOR"


def start(device: str) -> None:
    """Call it before Dask is imported. It returns at once."""
    os.environ.update(ENVIRONMENT | {DEVICE_VARIABLE: device})
    # The resource tracker would complain of the semaphores that it removes for a killed host.
    filters = os.environ.get("PYTHONWARNINGS"), "ignore:resource_tracker"
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, filters))
    forkserver.set_forkserver_preload(["distmfcc.cluster.preload"])
    with suppress(OSError):  # TMPDIR is too long for a socket, and Dask will spawn its workers
        forkserver.ensure_running()
        os.environ["DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD"] = "forkserver"
