"""Draws the headline cell, for the README."""

from collections.abc import Mapping
from pathlib import Path


def draw(path: Path, title: str, seconds: Mapping[str, float]) -> None:
    """A bar for each tool. The first is ours."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    ours = next(iter(seconds))
    names = sorted(seconds, key=seconds.__getitem__, reverse=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "distmfcc"}):
        figure = Figure((7.5, 0.7 + 0.36 * len(names)), layout="constrained")
        axes = figure.subplots()
        colours = ["#0969da" if name == ours else "#afb8c1" for name in names]
        bars = axes.barh(names, [seconds[name] for name in names], 0.7, color=colours)
        labels = [f"{seconds[name]:,.{int(seconds[name] < 10)}f} s" for name in names]
        axes.bar_label(bars, labels, padding=4)
        axes.margins(x=0.1)
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        figure.suptitle(title, x=0.01, ha="left", fontsize=11, fontweight="bold")
        figure.savefig(path, metadata={"Date": None, "Creator": None})
