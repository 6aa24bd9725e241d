"""Jobs in processes of their own, which wait at a gate, and what they leave behind."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import yaml

from tests.support import encode, put, python_environment, speech

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return outcome


def wait_for(condition):
    outcome = eventually(condition)
    assert outcome
    return outcome


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class GatedJob:
    """Its one clip comes from a command that waits until `open_gate` is called."""

    def __init__(self, folder, **cluster):
        self.folder, self.corpus = folder, {"a": speech(8000)}
        self.temporary = folder / "t"
        self.temporary.mkdir()
        put(folder / "a.wav", encode(self.corpus["a"]))
        wait = f"touch {folder}/reached; until [ -e {folder}/open ]; do sleep 0.2; done"
        put(folder / "wav.scp", f"a {wait}; cat {folder}/a.wav |\n".encode())
        self.options = {"input": str(folder / "wav.scp"), "output": str(folder / "out")}
        self.options |= {"allow_commands": True, "cluster": {"device": "cpu"} | cluster}
        put(folder / "job.yaml", yaml.safe_dump(self.options).encode())

    def start(self, *program):
        """In a process group of its own, as a shell would."""
        self.client = psutil.Popen(
            [sys.executable, *(program or ["-m", "distmfcc"]), "submit", "job.yaml"],
            cwd=self.folder,
            env=python_environment(TMPDIR=str(self.temporary)),
            process_group=0,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        return self.client

    def wait_until_at_gate(self):
        assert eventually((self.folder / "reached").exists)

    def open_gate(self):
        put(self.folder / "open", b"")

    def processes(self, word=""):
        """All that it has started, orphans too."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = process.cwd() == str(self.folder) and process.pid != os.getpid()
                if is_ours and word in " ".join(process.cmdline()) and is_alive(process):
                    found.append(process)
        return found

    def workers(self):
        servers = self.processes("forkserver")
        return [each for each in servers if each.parent() in servers]

    def close(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
