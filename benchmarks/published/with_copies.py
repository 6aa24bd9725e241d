"""The experiments from host memory to host memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle, pairwise
from typing import Any

from numpy.typing import NDArray

import distmfcc
from benchmarks.published.rig import Result, Rig, Table, check_features, noise
from benchmarks.published.textbook import textbook_mfcc
from benchmarks.resident import median_seconds
from distmfcc.audio.batch import clip_table
from distmfcc.engines.gpu.device import as_bytes
from distmfcc.engines.gpu.lane import Lane
from distmfcc.routes.pieces import cut_piece
from tests.support import RATE

_OUR_STREAMS = 4


class _Trip:
    """Clips of one length in pinned memory, and the places that they and their features pass."""

    def __init__(self, rig: Rig, clips: int, samples: int) -> None:
        self.rig, card = rig, rig.card
        self.clips, self.expected = noise(clips, samples)
        self.pinned = card.allocate_pinned(self.clips.nbytes)
        self.pinned[:] = as_bytes(self.clips)
        self.samples = card.allocate(self.clips.nbytes)
        self.rows = card.allocate(4 * self.expected.size)
        self.result = card.allocate_pinned(len(self.rows))
        self._table = clip_table(list(self.clips), RATE, [0] * clips)
        self._layout = rig.staged.layout(1, self.expected.shape[1])

    def clip_by_clip(self, routes: Sequence[tuple[Lane, Lane, Lane]]) -> None:
        """The clips take the routes in turn: a lane each to upload, to compute and to download."""
        staged, follow = self.rig.staged, self.rig.card.follow
        with self._forked([lane for route in routes for lane in route]):
            for clip, (up, lane, down) in zip(range(len(self.clips)), cycle(routes)):
                samples, rows = self._places(clip, clip + 1)
                up.stream.upload(self.samples[samples], self.pinned[samples])
                follow(lane.stream, up.stream)
                with lane.stream.active():
                    staged.cepstra(lane, self.rows[rows], self.samples[samples])
                    staged.remove_mean(lane, self.rows[rows], self._layout)
                follow(down.stream, lane.stream)
                down.stream.download(self.result[rows], self.rows[rows])

    def in_pieces(self, lanes: Sequence[Lane]) -> None:
        """The only clip, in a piece for each lane. Its mean has to wait for all of them."""
        staged, recipe, [clip] = self.rig.staged, self.rig.recipe, self.clips
        with self._forked(lanes):
            for number, lane in enumerate(lanes):
                [piece] = cut_piece(recipe, len(clip), [RATE], number, len(lanes)).excerpts
                rows = self.rows[4 * recipe.dims * piece.first_frame :]
                with lane.stream.active():
                    samples = lane.upload("samples", self.pinned[2 * piece.start : 2 * piece.end])
                    out = rows[: 4 * recipe.dims * piece.frames]
                    staged.cepstra(lane, out, samples, skipped_frames=piece.skipped_frames)
        with lanes[0].stream.active():
            staged.remove_mean(lanes[0], self.rows, self._layout)
            lanes[0].stream.download(self.result, self.rows)

    def in_batches(self, lanes: Sequence[Lane]) -> None:
        """The package's engine, with a batch for each lane."""
        bounds = [len(self.clips) * number // len(lanes) for number in range(len(lanes) + 1)]
        for lane, (first, end) in zip(lanes, pairwise(bounds), strict=True):
            samples, rows = self._places(first, end)
            with lane.stream.active():
                data = lane.upload("samples", self.pinned[samples])
                out, _ = self.rig.engine.launch(lane, data, self._table[: end - first])
                lane.stream.download(self.result[rows], out)

    def graph_seconds(self, first: Lane, queue: Callable[[], object], repeats: int) -> float:
        """By events, with all launches in one graph, so that Python's pace is not what is timed."""
        replay = self.rig.card.graph(first.stream, queue)
        self.poison()
        replay()
        first.stream.wait()
        check_features(self.result, self.expected)
        return self.rig.card.seconds(first.stream, replay, repeats)

    def batch_seconds(self, lanes: Sequence[Lane]) -> float:
        def run() -> None:
            self.in_batches(lanes)
            for lane in lanes:
                lane.stream.wait()

        self.poison()
        run()
        check_features(self.result, self.expected)
        return median_seconds(run)

    def poison(self) -> None:
        self.rig.card.poison(self.samples)
        self.rig.card.poison(self.rows)
        self.result[:] = 0xFF

    def _places(self, first: int, end: int) -> tuple[slice, slice]:
        """The bytes of those clips' samples, and of their rows."""
        samples, rows = self.clips[0].nbytes, 4 * self.expected[0].size
        return slice(first * samples, end * samples), slice(first * rows, end * rows)

    @contextmanager
    def _forked(self, lanes: Sequence[Lane]) -> Iterator[None]:
        """All lanes start after the first, and it ends after them, as a graph's capture needs."""
        first, *others = dict.fromkeys(lane.stream for lane in lanes)
        for stream in others:
            self.rig.card.follow(stream, first)
        yield
        for stream in others:
            self.rig.card.follow(first, stream)


def cpu(rig: Rig) -> Result:
    trip, lane = _Trip(rig, 1, rig.clip_samples), rig.lane()
    queue = partial(trip.clip_by_clip, [(lane, lane, lane)])

    def seconds(features_of: Callable[[Any], NDArray[Any]]) -> float:
        trip.poison()
        check_features(features_of(trip.clips[0]), trip.expected)
        return median_seconds(partial(features_of, trip.clips[0]), 51)

    def staged(launch: Callable[[], object], clip: NDArray[Any]) -> NDArray[Any]:
        trip.pinned[:] = as_bytes(clip)
        launch()
        lane.stream.wait()
        return trip.result.copy()

    def staged_graph() -> float:
        return seconds(partial(staged, rig.card.graph(lane.stream, queue)))

    table = Table("From a NumPy array to a NumPy array, by the host's clock.", "us")
    textbook, graph = "CPU, textbook loops on one core", "GPU, staged, as a graph"
    our_cpu, our_gpu = "CPU, `distmfcc.extract`", "GPU, `distmfcc.extract`"
    extract, column = partial(distmfcc.extract, sample_rate=RATE), "One clip"
    table.measure(textbook, column, seconds, textbook_mfcc(rig.recipe))
    table.measure(our_cpu, column, seconds, partial(extract, device="cpu"))
    table.measure("GPU, staged, launched from Python", column, seconds, partial(staged, queue))
    table.measure(graph, column, staged_graph)
    table.measure(our_gpu, column, seconds, partial(extract, device="gpu"))
    return [table], (
        f"{table.gain(graph, textbook)} against textbook loops; distmfcc "
        f"{table.gain(our_gpu, textbook)}, and {table.gain(our_gpu, our_cpu)} its own CPU engine"
    )


def overlap(rig: Rig) -> Result:
    table = Table(
        "From pinned memory to pinned memory. The staged form has a clip a launch, in one graph; "
        "distmfcc is launched from Python.",
        "ms",
    )
    lanes = [rig.lane() for _ in range(rig.streams)]
    one, copies, many = "One stream", "Copies overlapped", f"{rig.streams} streams"
    schedules = {
        one: [(lanes[0], lanes[0], lanes[0])],
        copies: [(lanes[0], rig.lane(), rig.lane())],
        many: [(lane, lane, lane) for lane in lanes],
    }
    our_lanes = lanes[:_OUR_STREAMS]
    ours = f"distmfcc, {len(our_lanes)} batches on a stream each"
    for count in rig.clip_counts:
        trip, column = _Trip(rig, count, rig.clip_samples), f"{count:,} clips"
        for row, routes in schedules.items():
            queue = partial(trip.clip_by_clip, routes)
            table.measure(row, column, trip.graph_seconds, lanes[0], queue, 5)
        table.measure("distmfcc, one batch", column, trip.batch_seconds, lanes[:1])
        table.measure(ours, column, trip.batch_seconds, our_lanes)
    gain = partial(table.gain, over=one, column=f"{rig.clips:,} clips")
    return [table], f"{gain(many)}, and {gain(copies)} from the copies alone; distmfcc {gain(ours)}"


def recording(rig: Rig) -> Result:
    table = Table("One recording, from pinned memory to pinned memory.", "us")
    lanes = [rig.lane() for _ in range(rig.streams)]
    one, many, ours = "One stream", f"{rig.streams} streams", "distmfcc, in one piece"
    for seconds in rig.recording_seconds:
        trip = _Trip(rig, 1, int(seconds * RATE))
        for row, queue in {
            one: partial(trip.in_pieces, lanes[:1]),
            many: partial(trip.in_pieces, lanes),
            ours: partial(trip.in_batches, lanes[:1]),
        }.items():
            table.measure(row, f"{seconds:g} s", trip.graph_seconds, lanes[0], queue, 51)
    gain = partial(table.gain, over=one, column=f"{rig.seconds:g} s")
    return [table], f"{gain(many)}; distmfcc {gain(ours)}"
