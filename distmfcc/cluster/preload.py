"""What the fork server imports. Only it may import this."""

import gc
import importlib
import os
from contextlib import suppress

from distmfcc.cluster.nursery import DEVICE_VARIABLE
from distmfcc.importing import without_collections

_COMMON = ["distmfcc.cluster.remote", "distmfcc.cluster.tls", "distmfcc.worker"]
_FOR_DEVICE = {
    "cpu": ["distmfcc.engines.cpu"],
    "gpu": ["dask_cuda", "distmfcc.engines.gpu.card", "distmfcc.routes.gpu"],
}

# A worker that meets the same error reports it, which this process could not.
with suppress(Exception), without_collections():
    for _module in _COMMON + _FOR_DEVICE[os.environ[DEVICE_VARIABLE]]:
        importlib.import_module(_module)
    gc.freeze()  # or each worker's first collection would copy all these pages
