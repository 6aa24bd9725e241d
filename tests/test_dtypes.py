"""Whole jobs that store float16 or uint8, and what is later done with their stores."""

import pickle
import shutil

import numpy as np
import pytest
import zarr
from typer.testing import CliRunner

import distmfcc
from distmfcc import JobError, StoreError
from distmfcc.cli import app
from distmfcc.store import encoding, layout, precision, statistics, writer
from distmfcc.store.columns import Column
from distmfcc.store.contents import stored_shards
from distmfcc.store.rows import RowReader
from distmfcc.store.tidying import tidy
from tests.host.device import HostDevice, HostStream
from tests.support import RATE, assert_same_bits, encode, flip_a_bit, interrupt, put, speech
from tests.support import run_job as run_any_job
from tests.test_gpu_faults import CLUSTER, KIB, Rationed, write_input
from tests.test_long import CASES

pytestmark = pytest.mark.usefixtures("decoding_here")
NARROW = ["float16", "uint8"]
each_type = pytest.mark.parametrize("dtype", NARROW)


def run_job(audio, output, dtype, *flags, **options):
    return run_any_job(audio, output, flags=flags, store={"dtype": dtype}, **options)


def starts_of(store):
    return Column(store.path / store.state / "start").read_all()


def assert_is_encoded(store, exact):
    """It has the very bytes that the definition makes of the float32 store's rows."""
    assert store.ids == exact.ids
    reader = RowReader(store.path)
    extents = reader.grid.extents(starts_of(store), store.lengths)
    for rows, start, length in zip(exact, *extents, strict=True):
        assert_same_bits(reader.read_stored(start, length), encoding.encode_clip(rows, store.dtype))
    assert_same_bits(store.mean, exact.mean)
    assert_same_bits(store.variance, exact.variance)


def test_batches_from_either_decoder(audio, tmp_path, run_on, engine_place, monkeypatch):
    monkeypatch.setattr(layout, "_CHUNK_BYTES", 400)
    monkeypatch.setattr(layout, "_CHUNKS_PER_SHARD", 4)
    for name, samples in {"a.flac": 20_000, "b.wav": 1, "c.wav": 3000, "d.aiff": 5000}.items():
        put(audio / name, encode(speech(samples), name[2:].upper()))
    known, write = [], writer.write_shard
    monkeypatch.setattr(writer, "write_shard", lambda *at: (known.append(len(at[3])), write(*at)))
    waits, wait = [], HostStream.wait
    monkeypatch.setattr(HostStream, "wait", lambda stream: waits.append(wait(stream)))

    def run(dtype):
        known.clear(), waits.clear()
        job = audio, tmp_path / dtype, {"threads": 1}
        return *run_on(engine_place, *job, store={"dtype": dtype}), len(waits)

    _, exact, waits_for_float32 = run("float32")
    for dtype in NARROW:
        report, store, waited = run(dtype)
        assert_is_encoded(store, exact)
        assert waited == waits_for_float32
        if engine_place != "cpu":
            assert report.decoded_on == {"gpu": 3, "cpu": 1}
            assert max(known) >= 2  # checksums from the GPU, which reading has checked


def test_a_long_recording(audio, tmp_path, run_on, engine_place, monkeypatch):
    """With 510 frames, uint8's third shard has only what its scaling pushed out of the second."""
    monkeypatch.setattr(layout, "_CHUNK_BYTES", 72)
    features = CASES["top_db, CMVN and deltas"]
    clip = speech(509 * 50)
    clip[:15_000] //= 20
    put(audio / "long.wav", encode(clip))
    _, exact = run_on(engine_place, audio, tmp_path / "exact", features=features)
    assert exact.lengths.tolist() == [510]
    for dtype in NARROW:
        monkeypatch.setattr(layout, "_CHUNKS_PER_SHARD", 64 * np.dtype(dtype).itemsize)
        job = audio, tmp_path / dtype, {"batch_mib": 0.04, "threads": 2}
        _, store = run_on(engine_place, *job, features=features, store={"dtype": dtype})
        assert_is_encoded(store, exact)
        assert len([*stored_shards(store.path)]) == 2 + (dtype == "uint8")


@each_type
def test_speeds_channels_and_clips_with_no_rows(audio, tmp_path, device, dtype):
    for name, samples in {"a": 100, "b": 9000, "c": 390, "d": 40_000, "e": 10}.items():
        put(audio / f"{name}.flac", encode(speech(2 * samples).reshape(2, -1).T, "FLAC"))
    options = {
        "features": {"preset": "kaldi-mfcc", "cmvn": "mean", "cmvn_scope": "sliding"},
        "audio": {"speeds": [0.9, 1.0], "channel": "each"},
    }
    _, exact = run_any_job(audio, tmp_path / "exact", cluster={"device": device}, **options)
    assert {0, 1} < set(exact.lengths)
    for mib in (0.05, 16):
        job = {"store": {"dtype": dtype}, "cluster": {"device": device, "batch_mib": mib}}
        assert_is_encoded(run_any_job(audio, tmp_path / str(mib), **job, **options)[1], exact)
    (only := tmp_path / "only").mkdir()
    shutil.copy(audio / "e.flac", only)
    job["cluster"].pop("batch_mib")
    assert not run_any_job(only, tmp_path / "none", **job, **options)[1].lengths.any()


@pytest.mark.parametrize("place", ["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_sections_after_a_lack_of_gpu_memory(request, audio, tmp_path, run_on, monkeypatch, place):
    place = request.getfixturevalue("host_device") if place == "host" else place
    monkeypatch.setattr("distmfcc.routes.shard._SEGMENTED_BYTES", 0)
    source = write_input(audio, "sections")
    _, exact = run_on(place, source, tmp_path / "exact")
    memory = Rationed(monkeypatch, place)
    memory.limits["device"] = 350 * KIB
    _, store = run_on(place, source, tmp_path / "out", CLUSTER, store={"dtype": "uint8"})
    assert memory.refusals
    assert_is_encoded(store, exact)


def test_a_clip_that_does_not_fit_fails_alone(audio, tmp_path, run_on, engine_place, monkeypatch):
    """Silence has no cepstra. On the host, a lower limit saves compiling another log.scale."""
    features = {"log": {"scale": 1000}}
    if isinstance(engine_place, HostDevice):
        features = {}
        monkeypatch.setitem(precision._LARGEST, "float16", 65.504)
    clips = {"a.wav": np.zeros(4000), "b.wav": speech(8000), "c.wav": np.zeros(900)}
    clips |= {"d.aiff": speech(8000), "long.wav": speech(30_000)}
    for name, samples in clips.items():
        put(audio / name, encode(samples, name.partition(".")[2].upper()))
    job = audio, tmp_path / "out", {"batch_mib": 0.04, "threads": 1}
    report, store = run_on(engine_place, *job, features=features, store={"dtype": "float16"})
    assert (report.ok, store.ids) == (False, ["a.wav", "c.wav"])
    assert max(np.abs(each).max() for each in (*store, store.mean, store.variance)) < 1e-2
    assert list(store.failures) == ["b.wav", "d.aiff", "long.wav"]
    for name, reason in store.failures.items():
        rows = distmfcc.extract(clips[name], RATE, features, "cpu")
        column, value = reason.partition("Column ")[2].partition(":")[0].split(" reaches ")
        assert int(column) == np.abs(rows).max(axis=0).argmax()
        assert float(value.replace(",", "")) == pytest.approx(rows.flat[abs(rows).argmax()], 1e-3)


def test_one_speed_that_does_not_fit_fails_its_file(audio, output, monkeypatch):
    put(audio / "a.wav", encode(samples := speech(9000)))
    put(audio / "b.wav", encode(np.zeros(999)))
    extractor = distmfcc.Extractor("mfcc-12", RATE, "cpu")
    peaks = [np.abs(extractor(samples, RATE, speed=speed)).max() for speed in (0.8, 1)]
    monkeypatch.setitem(precision._LARGEST, "float16", np.mean(peaks))
    job = {"store": {"dtype": "float16"}, "audio": {"speeds": [0.8, 1]}}
    _, store = run_any_job(audio, output, **job)
    assert (list(store.failures), store.ids) == (["a.wav"], ["b.wav_sp0.8", "b.wav"])
    with pytest.raises(JobError, match="clip 1 fails, as its features do not fit float16"):
        store.extractor("cpu")([samples * 0, samples], RATE, speed=(0.8, 1)[np.argmax(peaks)])


@each_type
def test_cmvn_on_reading_and_the_extractor(audio, tmp_path, dtype, monkeypatch):
    """The silent speaker's columns are constant, at a value that float16 rounds."""
    clips = {"a/1.wav": speech(90_000), "a/2.wav": speech(5000), "mute/1.wav": np.zeros(4000)}
    for name, samples in clips.items():
        put(audio / name, encode(samples))
    features = {"preset": "lhotse-fbank", "deltas": {"order": 1}}
    features |= {"cmvn": "mean-variance", "cmvn_scope": "speaker"}
    options = {"features": features, "speaker_pattern": "^[^/]+"}
    _, exact = run_job(audio, tmp_path / "exact", "float32", **options)
    _, store = run_job(audio, tmp_path / "out", dtype, **options)
    assert_same_bits(store.variance, exact.variance)
    extractor = pickle.loads(pickle.dumps(store.extractor("cpu")))
    for (name, samples), speaker in zip(clips.items(), store.speakers, strict=True):
        np.testing.assert_allclose(store[name], exact[name], atol=0.03)
        assert_same_bits(extractor(samples, RATE, speaker=speaker), store[name])
    assert not store["mute/1.wav"].any()
    assert not extractor(np.zeros(4000), RATE, speaker="new").any()

    monkeypatch.setattr(statistics, "_ROWS_AT_A_TIME", 256)
    _, refreshed = run_job(audio, tmp_path / "out", dtype, "refresh_stats", **options)
    rounded = [
        encoding.as_read(RowReader(exact.path).read(*at), dtype)
        for at in zip(starts_of(exact), exact.lengths, strict=True)
    ]
    np.testing.assert_allclose(refreshed.variance, np.concatenate(rounded).var(0, np.float64))
    assert not refreshed["mute/1.wav"].any()


@pytest.mark.gpu
@each_type
def test_the_extractor_takes_arrays_on_a_gpu(audio, output, dtype):
    import cupy

    put(audio / "a.flac", encode(samples := speech(50_000), "FLAC"))
    _, store = run_job(audio, output, dtype, cluster={"device": "gpu"})
    assert_same_bits(store.extractor("gpu")(cupy.asarray(samples), RATE).get(), store[0])


@pytest.fixture
def straddling(audio, monkeypatch):
    """In uint8, the second clip's scaling is the end of shard 0, and its features are shard 1."""
    monkeypatch.setattr(layout, "_CHUNK_BYTES", 96)
    monkeypatch.setattr(layout, "_CHUNKS_PER_SHARD", 32)
    put(audio / "a.wav", encode(speech(241 * 256)))
    put(audio / "b.wav", encode(speech(9000)))
    return audio


def test_a_shard_with_only_a_scaling_is_kept(straddling, output):
    _, store = run_job(straddling, output, "uint8", cluster={"threads": 1})
    assert starts_of(store).tolist() == [8, 256]
    before = store["b.wav"]
    (straddling / "a.wav").unlink()
    run_job(straddling, output, "uint8", "prune")
    assert tidy(output).shards == 0
    assert_same_bits(distmfcc.open(output)["b.wav"], before)

    flip_a_bit(layout.shard_path(output, 0), 31 * 100)  # its last chunk
    assert list(distmfcc.verify(output).damaged) == ["b.wav"]
    with pytest.raises(StoreError, match="damaged"):
        distmfcc.open(output)["b.wav"]
    assert_same_bits(run_job(straddling, output, "uint8", "repair")[1]["b.wav"], before)
    assert distmfcc.verify(output).ok


@pytest.mark.parametrize("is_lost", [False, True])
def test_resuming_needs_the_shard_with_a_scaling(straddling, output, is_lost):
    interrupt(straddling, output, store={"dtype": "uint8"}, cluster={"threads": 1})
    if is_lost:
        layout.shard_path(output, 0).unlink()
    report, store = run_job(straddling, output, "uint8")
    assert report.decoded_on.total() == 2 * is_lost
    assert_same_bits(store["b.wav"], store.extractor("cpu")(speech(9000), RATE))


def test_overwriting_with_another_type(straddling, output):
    exact, used, earlier = distmfcc.extract(speech(9000), RATE, device="cpu"), set(), None
    for dtype in ["float32", "uint8", "float16", "float32"]:
        if earlier:
            with pytest.raises(JobError, match=f"store.dtype.*{earlier.dtype}.*{dtype}"):
                run_job(straddling, output, dtype)
        _, store = run_job(straddling, output, dtype, "overwrite")
        assert_same_bits(store["b.wav"], encoding.as_read(exact, dtype))
        assert zarr.open_group(output).attrs["format_version"] == 2 + (dtype != "float32")
        shards = set(stored_shards(output))
        assert used.isdisjoint(shards)
        if earlier:
            with pytest.raises(StoreError):
                earlier.read(1)
        used, earlier = used | shards, distmfcc.open(output)


@each_type
@pytest.mark.parametrize("preset", ["mfcc-39", "lhotse-fbank"])
def test_verify_allows_for_the_rounding_and_no_more(audio, output, dtype, preset, monkeypatch):
    """Rows that differ in their last bits, as a GPU's do, are sometimes rounded the other way."""
    put(audio / "a.wav", encode(speech(30_000)))
    encode_clip, random = encoding.encode_clip, np.random.default_rng(0)
    for noise, is_sound in [(2e-5, True), (0.3, False)]:

        def encode_noisily(rows, dtype, _, noise=noise):
            return encode_clip(rows + noise * random.standard_normal(rows.shape, "f4"), dtype)

        with monkeypatch.context() as patch:
            patch.setattr(encoding, "encode_clip", encode_noisily)
            _, store = run_job(audio, output, dtype, "overwrite", features=preset)
        assert (store[0] != store.extractor("cpu")(speech(30_000), RATE)).any()
        found = distmfcc.verify(output, sample=1)
        assert (found.recomputed, found.ok) == (1, is_sound)


def test_verify_knows_a_type_that_the_options_do_not_name(straddling, output):
    run_job(straddling, output, "uint8")
    root = output / "zarr.json"
    root.write_text(root.read_text().replace("uint8", "float16"))
    assert distmfcc.verify(output).faults == [
        "zarr.json: it asks for float16, but features holds uint8"
    ]


def test_the_option_of_plan_and_submit(audio, output, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    put(audio / "a.wav", encode(speech(160_000)))
    job = ["--input", audio, "--output", output, "--preset", "lhotse-fbank", "--device", "cpu"]

    def run(command, dtype):
        return CliRunner().invoke(app, [command, *map(str, job), "--dtype", dtype])

    for dtype, size in [("float32", "320."), ("float16", "160."), ("uint8", "80.")]:
        assert f"Store:    about {size}" in run("plan", dtype).output
    refused = run("submit", "int8")
    assert refused.exit_code == 2
    assert "store.dtype: should be 'float32', 'float16' or 'uint8'" in refused.output
    assert run("submit", "uint8").exit_code == 0
    assert distmfcc.open(output).dtype == "uint8"
