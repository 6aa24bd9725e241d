"""The processes and the scratch folder of a hosted run, and their end.

Whichever of the user's process and the host outlives the other ends them. They are killed, not
asked: a store is safe from that at any moment, and a process may be frozen or stuck in C code.
The program is `python -m distmfcc.processes.family`.
"""

import os
import shutil
import sys
import time
from contextlib import suppress
from typing import NoReturn

import psutil

SCRATCH_VARIABLE = "DISTMFCC_SCRATCH"
"""It also marks decoders and commands, which have sessions of their own and may be orphans."""

_POLL_SECONDS = 0.005
_TRACKER_SECONDS = 1.0
_DYING_SECONDS = 5.0  # a process in a call to a dead mount may never end


def end_family(host: int, scratch: str) -> None:
    """The host leads a session. Returns when all have gone, but for the caller."""
    started = time.monotonic()
    while (members := _members(host, scratch)) and time.monotonic() < started + _DYING_SECONDS:
        for member in members:
            with suppress(psutil.Error):
                # It removes the others' semaphores once they have gone, and then ends by itself.
                is_tracker = "multiprocessing.resource_tracker" in "".join(member.cmdline())
                if not is_tracker or time.monotonic() > started + _TRACKER_SECONDS:
                    member.kill()
        time.sleep(_POLL_SECONDS)
    shutil.rmtree(scratch, ignore_errors=True)


def end_own_family() -> NoReturn:
    """For the host. As a new program it has no lock, and no nannies to restart what it kills."""
    os.execv(sys.executable, [sys.executable, "-P", "-m", __name__])


def _members(host: int, scratch: str) -> list[psutil.Process]:
    members = []
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            if session := os.getsid(pid):  # the kernel's many threads have none
                process = psutil.Process(pid)
                is_ours = session == host or process.environ().get(SCRATCH_VARIABLE) == scratch
                if is_ours and process.status() != psutil.STATUS_ZOMBIE:
                    members.append(process)
    return members


if __name__ == "__main__":
    end_family(os.getpid(), os.environ[SCRATCH_VARIABLE])
