"""Turns an audio corpus into a Zarr store of MFCC or log-mel features.

Names are imported on first use, so that reading a store loads neither Dask nor CuPy.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from distmfcc.errors import DistmfccError, JobError, RunCancelled, RunError, StoreError
from distmfcc.version import __version__

if TYPE_CHECKING:
    from distmfcc.extraction import Extractor, extract
    from distmfcc.inspection.plotting import plot
    from distmfcc.inspection.result import Info
    from distmfcc.inspection.summary import info
    from distmfcc.integrations.exports.common import Exported
    from distmfcc.integrations.exports.formats import export
    from distmfcc.job import Job
    from distmfcc.planning.preview import Preview, plan_job
    from distmfcc.remote import Url
    from distmfcc.report import Progress, Report
    from distmfcc.run import Run, submit
    from distmfcc.store.reader import Store
    from distmfcc.store.tidying import tidy
    from distmfcc.verification.check import verify
    from distmfcc.verification.result import Verification
    from distmfcc.whisper import whisper_input

__all__ = [
    "DistmfccError",
    "Exported",
    "Extractor",
    "Info",
    "Job",
    "JobError",
    "Preview",
    "Progress",
    "Report",
    "Run",
    "RunCancelled",
    "RunError",
    "Store",
    "StoreError",
    "Verification",
    "__version__",
    "export",
    "extract",
    "info",
    "open",
    "plan_job",
    "plot",
    "submit",
    "tidy",
    "verify",
    "whisper_input",
]

_MODULES = {
    "export": "integrations.exports.formats",
    "Exported": "integrations.exports.common",
    "extract": "extraction",
    "Extractor": "extraction",
    "info": "inspection.summary",
    "Info": "inspection.result",
    "Job": "job",
    "plan_job": "planning.preview",
    "plot": "inspection.plotting",
    "Preview": "planning.preview",
    "Progress": "report",
    "Report": "report",
    "Run": "run",
    "submit": "run",
    "Store": "store.reader",
    "tidy": "store.tidying",
    "Verification": "verification.result",
    "verify": "verification.check",
    "whisper_input": "whisper",
}


def open(path: "str | os.PathLike[str] | Url") -> "Store":
    """Opens a finished store, in a folder or at s3:// or gs://. Raises StoreError otherwise."""
    from distmfcc.store.reader import Store

    return Store(path)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'distmfcc' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"distmfcc.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
