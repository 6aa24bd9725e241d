"""The ways a job, a clip or a store can go wrong."""

import traceback


class DistmfccError(Exception):
    """An error whose message is meant for the user, with no traceback."""


class JobError(DistmfccError, ValueError):
    """A job or a call was refused before any work, and nothing was written."""


class ClipError(DistmfccError):
    """One clip cannot be used. The message is recorded, and the other clips carry on."""


class RunError(DistmfccError):
    """A run stopped early. Its store is unfinished."""


class RunCancelled(RunError):
    """A run was stopped on request."""


class WorkerBroken(RunError):
    """A worker's process is of no more use, as after a sticky CUDA error. A new one may do."""


class StoreError(DistmfccError):
    """A store is missing, unfinished or damaged."""


def as_user_error(error: Exception) -> DistmfccError:
    """A run's error in a form that can be shown and pickled. A surprise keeps its traceback."""
    if isinstance(error, DistmfccError):
        return error
    details = "".join(traceback.format_exception(error))
    return RunError(f"The run stopped on an unexpected error. Run it again to go on.\n{details}")
