"""Repeats the published experiments on a GPU, and prints Markdown tables."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from typing import NamedTuple

from benchmarks.published import on_device, with_copies
from benchmarks.published.rig import Result, Rig, markdown


class Experiment(NamedTuple):
    run: Callable[[Rig], Result]
    title: str
    published: str


EXPERIMENTS = {
    "fft": Experiment(
        on_device.fft,
        "Radix-2 CMA against Cooley-Tukey",
        "Clearly faster in global memory, about level in shared",
    ),
    "mel": Experiment(on_device.mel, "CSR against dense mel filters", "2.2x"),
    "pipeline": Experiment(on_device.pipeline, "The staged pipeline, optimised or not", "2.07x"),
    "cpu": Experiment(with_copies.cpu, "GPU against CPU on one clip, copies included", "434x"),
    "overlap": Experiment(
        with_copies.overlap, "Multi-kernel overlap against one stream", "2.87x at 800 clips"
    ),
    "recording": Experiment(
        with_copies.recording, "One recording on 8 streams against 1", "1.3x at 32 s"
    ),
}


def report(rig: Rig, names: Iterable[str]) -> bool:
    """Whether every variant passed its check. A failure stops no later experiment."""
    summary, has_passed = [["Experiment", "Published", f"Ours, on {rig.card.name}"]], True
    for name in names:
        run, title, published = EXPERIMENTS[name]
        print(f"### {title}\n", flush=True)
        started = time.perf_counter()
        try:
            tables, ours = run(rig)
            print(*tables, sep="\n", flush=True)
            has_passed &= not any(table.has_failures for table in tables)
        except Exception:
            traceback.print_exc()
            ours, has_passed = "failed", False
        print(f"({name} took {time.perf_counter() - started:.1f} s)", file=sys.stderr)
        summary.append([title, published, ours])
    print(f"### Beside the published figures\n\n{markdown(summary)}")
    return has_passed


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.published", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    names = parser.parse_args().only
    try:
        from benchmarks.published.card import TimedCard

        card = TimedCard(sleeps=False)
    except (ImportError, RuntimeError) as error:
        parser.error(f"this needs an NVIDIA GPU and the cuda12 or cuda13 extra: {error}")
    if not report(Rig(card), names):
        sys.exit("Some variants failed; see the tracebacks above.")


if __name__ == "__main__":
    main()
