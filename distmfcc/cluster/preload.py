"""What the fork server imports. Only it may import this."""

import gc
import importlib
import os
import signal
from contextlib import suppress

from distmfcc.basics.importing import run_as_own_program, without_collections
from distmfcc.cluster.nursery import DEVICE_VARIABLE
from distmfcc.processes.forks import DECODERS

_COMMON = ["distmfcc.cluster.on_worker", "distmfcc.cluster.tls", "distmfcc.running.worker"]
_FOR_DEVICE = {
    "cpu": ["distmfcc.engines.cpu"],
    "gpu": ["dask_cuda", "distmfcc.engines.gpu.card", "distmfcc.routes.gpu"],
}

run_as_own_program()

# Dask would take it for a retirement, and start no new worker. The host stops them all in order.
signal.signal(signal.SIGINT, signal.SIG_IGN)

# A worker that meets the same error reports it, which this process could not.
with suppress(Exception), without_collections():
    for _module in _COMMON + _FOR_DEVICE[os.environ[DEVICE_VARIABLE]]:
        importlib.import_module(_module)
    gc.freeze()  # or each worker's first collection would copy all these pages
    DECODERS.start_in_new_processes()
