"""One run of the command, and the faults that it is dealt."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from signal import SIGCONT, SIGINT, SIGKILL, SIGSTOP

from tests.faults import processes
from tests.faults.script import STOPPERS, Fault
from tests.faults.state import require

PHASES = ["start-up", "tasks", "index", "committed"]
MISSED = "missed"

_POLL_SECONDS = 0.002
_SEARCH_SECONDS = 0.03
_REFUSED, _STOPPED_EARLY, _INTERRUPTED = 2, 3, 130


@dataclass(frozen=True)
class Blow:
    fault: Fault
    phase: str
    """In which it landed."""
    time: float


class Attempt:
    def __init__(self, command, log, signs, disk, cluster):
        self._log, self._signs, self._disk, self._cluster = log, signs, disk, cluster
        self._indexes, self._was_committed = signs.indexes(), signs.is_committed()
        self._deadline = time.monotonic() + processes.PATIENCE_SECONDS
        self._client = processes.start(log, *command)
        self.blows = []

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def landed(self):
        return [blow for blow in self.blows if blow.phase != MISSED]

    def deal(self, faults):
        """Returns when the command has ended. A cue that is skipped gives way to the next phase."""
        for fault in faults:
            self._wait_for(self._cue(fault))
            strike_at = time.monotonic() + fault.delay
            self._wait_for(lambda at=strike_at: time.monotonic() >= at)
            has_hit = self._wait_for(lambda fault=fault: self._strike(fault), _SEARCH_SECONDS)
            has_hit |= fault.victim == "power"  # which is also cut once the command has ended
            self.blows.append(Blow(fault, self._phase() if has_hit else MISSED, time.monotonic()))
        self._wait_for(lambda: False, _SEARCH_SECONDS)
        self.status, self.ended_at = self._client.returncode, time.monotonic()

    def check_status(self, may_be_locked):
        output, allowed = self.output, set() if self._must_stop() else {0}
        if may_be_locked and "another job" in output:
            allowed.add(_REFUSED)
        for blow in self.landed:
            allowed |= self._statuses_after(blow)
        require(self.status in allowed, f"exit status {self.status}, not one of {sorted(allowed)}")
        if self.status in (0, _REFUSED, _STOPPED_EARLY):
            require("unexpected error" not in output, "a traceback in place of a message")
        if self.status in (_REFUSED, _STOPPED_EARLY) and self._is_full():
            require("No space left" in output, "the message does not name the full disk")

    def _must_stop(self):
        """Later than this, the job may be done before the signal is seen."""
        return any(b.fault.victim == "client" and b.phase == "start-up" for b in self.landed)

    def _is_full(self):
        return any(blow.fault.victim == "disk" for blow in self.landed)

    def _statuses_after(self, blow):
        victim, signal, statuses = blow.fault.victim, blow.fault.signal, set()
        if victim == "power" or (victim in ("client", "everything") and signal == SIGKILL):
            return {-SIGKILL}
        if victim in ("client", "everything"):
            statuses = {_INTERRUPTED, -SIGINT}  # a shell shows both as 130
            # Python itself answers before the command has begun, and once it has had its last word.
            has_spoken = re.search("^(Interrupted|Error:)", self.output, re.MULTILINE)
            if blow.phase in ("start-up", "committed") or has_spoken:
                statuses.add(-signal)
            if re.search("Fatal Python error: init|Could not import runpy", self.output):
                statuses.add(1)
        # A run that has its workers must outlive the loss of one.
        if victim != "client" and (victim in STOPPERS or not self.is_ready()):
            statuses.add(_STOPPED_EARLY)
        if victim == "disk" or (victim != "client" and not self.is_ready()):
            statuses.add(_REFUSED)
        return statuses

    def _wait_for(self, condition, interval=_POLL_SECONDS):
        """False if the command ends first."""
        while self._client.poll() is None:
            if condition():
                return True
            require(time.monotonic() < self._deadline, "the command hangs")
            if self._cluster:
                self._cluster.replace_lost_workers()
            time.sleep(interval)
        return False

    def _cue(self, fault):
        signs = self._signs
        leases, records = signs.leases(), signs.records()
        return {
            "launch": lambda: True,
            "ready": lambda: self.is_ready() or self._is_indexing(),
            "lease": lambda: signs.leases() >= leases + fault.count or self._is_indexing(),
            "record": lambda: len(signs.records() - records) >= fault.count or self._is_indexing(),
            "index": self._is_indexing,
            "commit": signs.is_committed,
            "exit": lambda: False,
        }[fault.cue]

    def is_ready(self):
        return "Device: " in self.output

    def _is_indexing(self):
        """The folder of an interrupted commit is deleted first."""
        indexes = self._signs.indexes()
        self._indexes &= indexes
        return indexes > self._indexes

    def _phase(self):
        if self._signs.is_committed():
            return "committed"
        return "index" if self._is_indexing() else "tasks" if self.is_ready() else "start-up"

    def _strike(self, fault):
        """False if there is no such victim, as yet."""
        if fault.victim == "client":
            with suppress(ProcessLookupError):  # a terminal signals the whole group
                (os.killpg if fault.signal == SIGINT else os.kill)(self._client.pid, fault.signal)
        elif fault.victim in ("everything", "power"):
            signal = SIGKILL if fault.victim == "power" else fault.signal
            self._client.send_signal(signal)
            processes.send([p for p in processes.family() if p.pid != self._client.pid], signal)
        elif fault.victim == "disk":
            self._client.send_signal(SIGSTOP)
            processes.send(everyone := processes.family(), SIGSTOP)
            self._disk.fill(fault.chance)
            processes.send(everyone, SIGCONT)
        else:
            found = sorted(processes.in_role(fault.victim), key=lambda process: process.pid)
            return processes.send(found[int(fault.chance * len(found)) :][:1], fault.signal)
        return True
