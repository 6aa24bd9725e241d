"""What a round does, as drawn from its seed."""

import random
from dataclasses import dataclass
from signal import SIGINT, SIGKILL, SIGTERM

SCENARIOS = ["signals", "full-disk", "power-cut"]
PLACES = {"in-process": 9, "local": 7, "joined": 4}
SIGNALS = {SIGKILL: "kill -9", SIGTERM: "SIGTERM", SIGINT: "Ctrl-C"}
STOPPERS = {"client", "everything", "host", "scheduler", "disk", "power"}
"""The victims that a run cannot do without."""

_TASKS_OF_ONE_WORKER = 8  # a larger corpus makes them larger
_JOBS = {"new": 6, "update": 2, "prune": 2}
_VICTIMS = {
    "in-process": {"client": 4, "everything": 1},
    "local": {"client": 3, "everything": 1, "host": 3, "worker": 4},
    "joined": {"client": 2, "everything": 1, "host": 1, "scheduler": 3, "nanny": 2, "worker": 2},
}
_CUES = {"launch": 3, "ready": 1, "lease": 5, "record": 7, "index": 4, "commit": 1}
_START_UP_SECONDS = {"in-process": 1.0, "local": 3.0, "joined": 3.0}
_JITTER_SECONDS = {"ready": 0.03, "lease": 0.02, "record": 0.02, "index": 0.01, "commit": 0.02}


@dataclass(frozen=True)
class Fault:
    victim: str
    signal: int
    cue: str
    """The fault waits for a sign of progress, or for `count` new ones, and then for `delay`."""
    count: int
    delay: float
    chance: float
    """Picks one of several victims, or the room that is left on a disk."""

    def __str__(self):
        cue = f"{self.cue} {self.count}" if self.cue in ("lease", "record") else self.cue
        how = "" if self.victim in ("disk", "power") else f" {SIGNALS[self.signal]}"
        return f"{self.victim}{how} at {cue} + {self.delay:.3f} s"


@dataclass(frozen=True)
class Script:
    seed: int
    scenario: str
    job: str
    place: str
    workers: int
    threads: int
    runs: list[list[Fault]]
    """The faults of each run of the command. One without any follows, if need be."""
    is_hasty: bool
    """Whether to run the command again at once, while the last run's processes are stopping."""

    @classmethod
    def draw(cls, seed, scenario, device, tasks):
        dice = random.Random(seed)
        job, place = _pick(dice, _JOBS), _pick(dice, PLACES)
        workers = 1 if (place, device) == ("local", "gpu") else dice.choice([1, 2])
        victims = {
            "signals": _VICTIMS[place] | {"decoder": 2},
            "full-disk": {"disk": 1},
            "power-cut": {"power": 1},
        }[scenario]
        count = dice.choice([1, 2, 3] if place == "in-process" else [1, 1, 2])
        runs = []
        for _ in range(count):
            faults = [_draw_fault(dice, victims, place, min(tasks, _TASKS_OF_ONE_WORKER) // count)]
            # A second loss, or an impatient second Ctrl-C. A third loss may stop a run by design.
            is_final = faults[0].victim in ("client", "everything") and faults[0].signal == SIGKILL
            if scenario == "signals" and dice.random() < 0.4 and not is_final:
                faults.append(_draw_next(dice, faults[0], victims, place))
            runs.append(faults)
        # The late cues end the job, so they come last.
        runs.sort(key=lambda faults: faults[0].cue in ("index", "commit", "exit"))
        is_hasty = scenario == "signals" and dice.random() < 0.3
        return cls(seed, scenario, job, place, workers, dice.choice([1, 2]), runs, is_hasty)

    def __str__(self):
        runs = "; then ".join(" and ".join(map(str, faults)) for faults in self.runs)
        return f"{self.job} job, {self.place}: {runs}"


def _pick(dice, weights):
    return dice.choices(list(weights), list(weights.values()))[0]


def _draw_fault(dice, victims, place, most):
    victim, cue = _pick(dice, victims), _pick(dice, _CUES)
    if cue == "launch":
        delay = dice.uniform(0.05, _START_UP_SECONDS[place])
    else:
        delay = dice.choice([0, dice.uniform(0, _JITTER_SECONDS[cue])])
    if victim not in ("client", "everything", "host", "disk", "power") and cue == "commit":
        cue = "ready"  # by then the run has no more use for them
    if victim == "power" and cue in ("launch", "ready"):
        cue, delay = "exit", 0  # more is at stake there
    signal = _pick(dice, {SIGKILL: 2, SIGTERM: 1, SIGINT: 1})
    return Fault(victim, signal, cue, dice.randint(1, max(1, most - 1)), delay, dice.random())


def _draw_next(dice, first, victims, place):
    if first.victim not in STOPPERS:
        return _draw_fault(dice, victims, place, most=3)
    return Fault(
        "client", _pick(dice, dict.fromkeys(SIGNALS, 1)), "launch", 0, dice.random() / 5, 0
    )
