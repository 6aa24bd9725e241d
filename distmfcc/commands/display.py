"""Shows a run's progress: a bar on a terminal, and plain lines anywhere else."""

from contextlib import suppress

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from distmfcc.basics.wording import printable, seldom
from distmfcc.run import Run

_REFRESH_SECONDS = 0.1


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit, but a job is worth more than its messages."""
        self.quiet = True


class Display:
    """Writes to standard error, which leaves standard output to the summary."""

    def __init__(self) -> None:
        self._console = _Console(stderr=True, markup=False, emoji=False, highlight=False)

    def say(self, text: str) -> None:
        with suppress(OSError):
            self._console.print("\n".join(map(printable, text.split("\n"))), soft_wrap=True)

    def follow(self, run: Run) -> None:
        """Returns when the run has ended."""
        if self._console.is_interactive:
            self._draw_bar(run)
        else:
            self._print_lines(run)

    def _draw_bar(self, run: Run) -> None:
        columns = BarColumn(16), TaskProgressColumn(), TextColumn("{task.description}")
        with Progress(*columns, console=self._console, transient=True) as bar:
            task = bar.add_task(str(run.progress), total=1)
            while not run.wait(_REFRESH_SECONDS):
                progress = run.progress
                bar.update(task, completed=progress.fraction, description=str(progress))

    def _print_lines(self, run: Run) -> None:
        now_and_then = seldom(self.say, at_once=True)
        while not run.wait(_REFRESH_SECONDS):
            progress = run.progress
            if 0 < progress.fraction < 1:
                now_and_then(f"{progress.fraction:.0%}: {progress}")
        if run.progress.fraction == 1:
            self.say(f"100%: {run.progress}")
