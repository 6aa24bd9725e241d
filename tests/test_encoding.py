"""How float32 rows become float16 and uint8: the definition, and the kernels against it."""

import struct

import numpy as np
import pytest

from distmfcc import Job, JobError
from distmfcc.dsp.moments import CHUNK_FRAMES
from distmfcc.engines.gpu.device import as_bytes
from distmfcc.engines.gpu.encoding import EncodeKernels
from distmfcc.engines.gpu.features import Layout, bounds_of
from distmfcc.engines.gpu.lane import Lane
from distmfcc.presets import PRESETS
from distmfcc.store import encoding, precision
from tests.support import assert_same_bits


def awkward_rows(random, frames, dims):
    """Each column is of one kind, in turn."""
    noise, ramp = random.standard_normal((frames, dims)), np.arange(frames)[:, None]
    kinds = [
        noise * 5 - 10,
        noise * 0 - 36.04365,  # constant
        np.where(ramp == 1, 255, ramp * 0.5 % 255) + noise * 0,  # ties
        noise * 1e-5 + 100,  # a few float32 steps wide
        np.copysign(0, noise),
        noise * 1e-39,  # subnormal
        np.abs(noise) * 2.0**-89 * (ramp > 0) - 1e-40,  # its scale is about the least that is kept
        noise * 1e-6,
        np.clip(noise * 4e4, -65504, 65504),
    ]
    return np.choose((np.arange(dims) + frames) % len(kinds), kinds).astype(np.float32)


def test_the_bytes_of_a_uint8_clip():
    rows = np.array([[-1, 7], [0, 7], [2, 7], [509, 7], [100.9, 7]], np.float32)
    stored = encoding.encode_clip(rows, "uint8")
    assert stored[:8].tobytes() == struct.pack("<4f", -1, 7, 2, 0)
    assert stored[8:].tolist() == [[0, 0], [0, 0], [2, 0], [255, 0], [51, 0]]
    read = encoding.decode(stored[8:], encoding.scaling_in(stored[:8]))
    assert read.tolist() == [[-1, 7], [-1, 7], [3, 7], [509, 7], [101, 7]]


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize("frames", [0, 1, 2, 700])
def test_errors_stay_within_the_stated_bound(dtype, frames):
    rows = awkward_rows(np.random.default_rng(frames), frames, 90)
    read = encoding.as_read(rows, dtype)
    errors, bound = np.abs(read - rows), encoding.largest_errors(read, dtype)
    assert (errors <= bound).all()
    if frames == 700:
        assert errors.max() >= 0.99 * bound.max()
    if dtype == "uint8" and frames == 1:
        assert (errors < 1e-28).all()


class Kernels:
    def __init__(self, place, dims):
        if place == "gpu":
            from distmfcc.engines.gpu.card import Card

            place = Card()
        self.kernels, self.lane = EncodeKernels(place, dims), Lane.on(place, 1 << 20)

    def run(self, clips):
        """The ranges, the float16 rows and the uint8 rows."""
        lane, frames = self.lane, np.array([*map(len, clips)])
        bounds, dims = bounds_of(frames, 1, CHUNK_FRAMES), clips[0].shape[1]
        with lane.stream.active():
            layout = Layout(len(clips), *bounds[:, -1].tolist(), *lane.send("clips", bounds))
            rows = lane.upload("rows", as_bytes(all_rows := np.concatenate(clips)))
            ranges = self.kernels.clip_ranges(lane, rows, layout)
            halves = lane.fetch(self.kernels.to_float16(lane, rows, layout), "<f2")
            levels = lane.fetch(self.kernels.to_uint8(lane, rows, layout, ranges, frames))
            ranges = lane.fetch(ranges, np.float32).reshape(-1, 2, dims)
        return ranges, halves.reshape(all_rows.shape), levels.reshape(-1, dims)


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    return request.getfixturevalue("host_device") if request.param == "host" else "gpu"


@pytest.mark.parametrize("dims", [12, 257])
def test_the_kernels_give_the_same_bytes(place, dims):
    random = np.random.default_rng(dims)
    clips = [awkward_rows(random, n, dims) for n in (0, 1, 255, 0, 256, 257, 2, 600, 0)]
    ranges, halves, levels = Kernels(place, dims).run(clips)
    # A GPU compares subnormal numbers as zeros.
    np.testing.assert_allclose(ranges, [*map(encoding.range_of, clips)], rtol=0, atol=1e-37)
    for dtype, actual in [("float16", halves), ("uint8", levels)]:
        assert_same_bits(actual, np.concatenate([encoding.encode_clip(c, dtype) for c in clips]))


def test_the_kernel_rounds_to_every_float16_and_around_every_tie(place):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    rows = np.resize(np.concatenate([values, -values]), (2 * len(values) // 257 + 1, 257))
    assert_same_bits(Kernels(place, 257).run([rows])[1], rows.astype(np.float16))


def test_what_does_not_fit_is_found_and_spoils_no_neighbour(place):
    clips = [np.ones((300, 12), np.float32) for _ in range(7)]
    for clip, value in enumerate([65504, -65505, np.nan, np.inf, 3e38, -65504]):
        clips[clip][50 * clip, clip] = value
    clips.append(clips[0][:0])
    ranges, halves, levels = Kernels(place, 12).run(clips)
    np.testing.assert_array_equal(ranges, [*map(encoding.range_of, clips)])
    assert (halves[-300:] == 1).all()
    assert_same_bits(levels[-308:], encoding.encode_clip(clips[6], "uint8"))
    assert list(precision.misfits(ranges, "uint8")) == [2, 3, 4]
    reasons = precision.misfits(ranges, "float16")
    assert list(reasons) == [1, 2, 3, 4]
    assert reasons[1] == (
        "its features do not fit float16, which ends at 65,504. Column 1 reaches -65,505: "
        "lower features.log.scale, or set store.dtype to uint8 or float32"
    )
    assert "Column 2 reaches nan" in reasons[2]


def job_of(dtype, **features):
    return Job(input="/a", output="/b", features=features, store={"dtype": dtype})


@pytest.mark.parametrize(
    ("preset", "log", "cause"),
    [
        ("mfcc-12", {"scale": 1e4}, "ends at 65,504, and these features would reach 173,718"),
        ("lhotse-fbank", {"scale": 1e3, "offset": -1e5}, "would reach 100,000"),
        ("lhotse-fbank", {"offset": 1000}, "steps of 2.17 dB"),
        ("lhotse-fbank", {"scale": 1e-6, "kind": "log10"}, "steps of 0.60 dB"),
    ],
)
def test_options_that_float16_cannot_hold_refuse_the_job(preset, log, cause):
    with pytest.raises(JobError, match=rf"^store\.dtype: float16 .*{cause}.*uint8 or float32\.$"):
        job_of("float16", preset=preset, log=log)
    assert job_of("uint8", preset=preset, log=log)
    assert job_of("float16", preset=preset, log=log, cmvn="mean-variance")


def test_options_that_it_can_hold_do_not():
    assert all(job_of("float16", preset=preset) for preset in PRESETS)
    assert job_of("float16", preset="lhotse-fbank", log={"offset": 1e6}, cmvn="mean")
    assert job_of("float16", log={"offset": 1e6}, cmvn="none")  # only C0 would have it
