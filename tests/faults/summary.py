"""What the rounds were dealt, and how they went."""

from collections import Counter
from statistics import mean, median

from tests.faults.attempt import MISSED, PHASES
from tests.faults.script import SIGNALS


def summary(results):
    blows = [blow for result in results for blow in result.blows]
    scripts = [result.script for result in results]
    stops = [seconds for result in results for seconds in result.stop_seconds]
    resumed = [result.clips_resumed for result in results if result.clips_resumed]
    mid_run = sum(any(b.phase in ("tasks", "index") for b in result.blows) for result in results)
    lines = [
        *_table(blows),
        "",
        f"Rounds: {len(results)} ({_counts(script.place for script in scripts)}; "
        f"{_counts(script.job for script in scripts)})",
        f"With a fault amid the tasks or the index: {mid_run}",
        f"Finished from done records: {len(resumed)}, which spared {sum(resumed):,} clips",
        f"Exit statuses: {_counts(status for result in results for status in result.statuses)}",
        f"Whole stores read meanwhile: {sum(result.reads for result in results):,}",
    ]
    if stops:
        lines.append(
            f"From a signal to the client until no process was left: median {median(stops):.2f} s, "
            f"longest {max(stops):.2f} s, of {len(stops)}"
        )
    lines.append(f"CPU time: {mean(result.cpu_seconds for result in results):.1f} s a round")
    lines.append(f"Violations: {sum(bool(result.violation) for result in results)}")
    return "\n".join(lines)


def _table(blows):
    """A fault is missed if the command ends before its moment or its victim comes."""
    columns, cells = [*PHASES, MISSED, *SIGNALS.values()], Counter()
    for blow in blows:
        cells[blow.fault.victim, blow.phase] += 1
        if blow.phase != MISSED and blow.fault.victim not in ("disk", "power"):
            cells[blow.fault.victim, SIGNALS[blow.fault.signal]] += 1
    yield f"{'Victim':<11}" + "".join(f"{column:>10}" for column in columns)
    for victim in sorted({victim for victim, _ in cells}):
        yield f"{victim:<11}" + "".join(f"{cells[victim, column]:>10}" for column in columns)


def _counts(values):
    return ", ".join(f"{value}: {count}" for value, count in Counter(values).most_common())
