import json
import os
import shutil
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import distmfcc
from distmfcc import JobError, StoreError
from distmfcc.basics.packed import Packed
from distmfcc.dsp.recipe import build_recipe
from distmfcc.options import FeatureOptions
from distmfcc.remote import Url
from distmfcc.store import layout, scrub
from distmfcc.store.columns import Column, encode_column
from distmfcc.store.disk import Disk
from distmfcc.verification import sources, tolerance
from tests import damaging
from tests.encoding import ffmpeg
from tests.servers import SECRET, WebServer, error, only_object_store
from tests.support import (
    ROOT,
    as_float,
    encode,
    put,
    resampled,
    run_cli,
    run_job,
    run_python,
    snapshot,
    speech,
    write_corpus,
)

ODD_ID = "z\x1b[2J.wav"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    write_corpus(folder / "audio", 14)
    put(folder / "audio" / ODD_ID, encode(speech(3000)))
    put(folder / "audio/bad.wav", b"")
    options = {"features": {"cmvn_scope": "global"}}
    return run_job(folder / "audio", folder / "out.zarr", **options)[1]


@pytest.fixture
def copy(store, tmp_path):
    return shutil.copytree(store.path, tmp_path / "copy.zarr")


def change_column(store, name, change):
    """With valid checksums."""
    folder = store / "index-1" / name
    column = Column(folder)
    values = change(column.read_all())
    values = Packed.of(values) if column.data_type == "string" else values
    for path, content in encode_column(values, column.dimension):
        put(folder / path, content)


def change_clip(store, position, change):
    start, length = (
        Column(store / "index-1" / name).read_all().item(position) for name in ("start", "length")
    )
    shard, first = divmod(start, layout.Grid.for_dims(distmfcc.open(store).dims).shard_rows)

    def changed(rows):
        rows[first : first + length] = change(rows[first : first + length])
        return rows

    damaging.rewrite(layout.shard_path(store, shard), changed)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_sound_store_is_only_read(store):
    before, found = snapshot(store.path), distmfcc.verify(store.path, sample=5)
    assert (found.ok, found.clips, found.recomputed, found.damaged) == (True, 15, 5, {})
    assert str(found) == f"{store.path} is sound: 15 clips.\nRecomputed 5 clips of 5 asked for."
    assert snapshot(store.path) == before
    with pytest.raises(JobError, match="sample: -1"):
        distmfcc.verify(store.path, -1)


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_old_stores_are_sound_but_cannot_be_recomputed(name):
    assert distmfcc.verify(ROOT / "tests/stores" / name).ok
    found = distmfcc.verify(ROOT / "tests/stores" / name, sample=1)
    assert (found.ok, found.is_damaged) == (False, False)
    assert found.passed_over == {sources.NO_SOURCE: 2}


def second_is(value):
    return lambda values: np.concatenate([values[:1], [value(values)], values[2:]])


NONSENSE = {
    "the id of an earlier clip": ("id", second_is(lambda ids: ids[0])),
    "do not lead to": ("hash_position", lambda positions: np.roll(positions, 1)),
    "is not sorted": ("hash", np.flip),
    "another clip has too": ("start", second_is(lambda starts: starts[0] + 1)),
    "rows outside": ("length", second_is(lambda _: 1 << 62)),
    "does not follow from `samples`": ("samples", lambda samples: samples + 256),
    "outside the 1 groups": ("cmvn_group", second_is(lambda _: 1)),
    "its shape is [14], not [15]": ("source_size", lambda sizes: sizes[1:]),
    "its shape is [11], not [12]": ("mean", lambda means: means[1:]),
    "it holds float64 by clip": ("samples", lambda samples: samples * 1.0),
}


@pytest.mark.parametrize("fault", NONSENSE)
def test_an_index_that_makes_no_sense(copy, fault):
    change_column(copy, *NONSENSE[fault])
    found = distmfcc.verify(copy, sample=1)
    assert found.is_damaged
    assert fault in str(found)
    assert "--repair cannot mend" in str(found)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('"count": 12', '"count": 13', "13 dims"),
        ('"hop_ms": 16', '"hop_ms": 17', "does not follow"),
        ('"hamming"', '"hammine"', "features.frame.window"),
        ('"audio"', '"audin"', "no option audin"),
        ('"group"', '"grouq"', "not the metadata"),
        ('"options"', '"optionr"', "not the metadata"),
        ("{", "z", "not the metadata"),
    ],
)
def test_options_that_make_no_sense(copy, old, new, fault):
    edit(copy / "zarr.json", old, new)
    assert fault in " ".join(distmfcc.verify(copy).faults)


def test_a_missing_column_is_found(copy):
    for name in ("variance", "cmvn_name", "failed_id"):
        shutil.rmtree(copy / "index-1" / name)
    assert len(distmfcc.verify(copy).faults) == 3


def test_a_failed_redo_and_spare_rows_are_no_damage(store, copy):
    change_column(copy, "failed_id", lambda _: store.ids[:1])
    grid = layout.Grid.for_dims(12)
    (copy / "features/zarr.json").write_text(json.dumps(grid.metadata(10 * grid.shard_rows)))
    put(layout.shard_path(copy, 9), b"of an update that is under way")
    assert distmfcc.verify(copy).ok


@pytest.mark.parametrize("is_tidied", [False, True])
def test_a_job_may_update_the_store_during_a_check(tmp_path, monkeypatch, is_tidied):
    file = put(tmp_path / "in/a.wav", encode(speech(2000)))
    store, scan, lines = run_job(file.parent, tmp_path / "out")[1], scrub.damaged_clips, []

    def update_first(*arguments):
        monkeypatch.undo()
        file.write_bytes(encode(speech(3000)))
        run_job(file.parent, store.path)
        if is_tidied:
            assert distmfcc.tidy(store.path).shards == 1
        return scan(*arguments)

    monkeypatch.setattr(scrub, "damaged_clips", update_first)
    assert distmfcc.verify(store.path, say=lines.append).ok
    assert ("A job has updated the store. Checking it again." in lines) == is_tidied


def test_the_index_must_know_where_its_rows_end(copy):
    edit(copy / "index-1/zarr.json", '"rows": ', '"rows": -')
    assert "rows outside" in str(distmfcc.verify(copy))


def test_a_long_check_shows_its_progress(store, monkeypatch):
    monkeypatch.setattr("distmfcc.basics.wording._LINE_SECONDS", 0)
    lines = []
    distmfcc.verify(store.path, 2, say=lines.append)
    assert lines[-2:] == ["100%: checked 0.0 of 0.0 GB", "Recomputed 2 of 2 clips"]


def test_the_command(store, copy, tmp_path):
    done = run_python("-X", "importtime", "-m", "distmfcc", "verify", copy, "--sample", 2)
    assert (done.returncode, done.stdout.count("is sound")) == (0, 1)
    modules = {line.rpartition(" ")[2] for line in done.stderr.splitlines()}
    assert "distmfcc.running.worker" in modules
    assert not modules & {"dask", "distributed", "cupy"}

    shutil.rmtree(copy / "features/c")
    done = run_cli("verify", copy)
    assert done.returncode == 1
    assert "15 of 15 clips" in done.stdout
    assert "and 5 more, which --json lists\n`distmfcc submit JOB --repair`" in done.stdout
    done = run_cli("verify", copy, "--json")
    assert list(json.loads(done.stdout)["damaged"]) == store.ids
    assert "\x1b" not in done.stdout

    assert run_cli("verify", tmp_path).returncode == 2
    assert run_cli("verify", ROOT / "tests/stores/format-1", "--sample", 1).returncode == 3


def test_a_store_that_may_not_be_read_is_not_called_damaged(copy, monkeypatch):
    read = Disk.read
    for name in ("zarr.json", "features/zarr.json", "index-1/id/c/0"):

        def refuse(disk, path, name=name):
            if path == copy / name:
                raise PermissionError(13, "Permission denied")
            return read(disk, path)

        monkeypatch.setattr(Disk, "read", refuse)
        with pytest.raises(StoreError, match=f"{name} cannot be read: Permission denied"):
            distmfcc.verify(copy)


def test_a_clip_that_differs_is_noted_for_the_repair(store, copy):
    change_clip(copy, 14, lambda rows: rows + 1)
    before = snapshot(copy)
    assert distmfcc.verify(copy).ok
    found = distmfcc.verify(copy, sample=100)
    assert (list(found.damaged), found.recomputed) == ([ODD_ID], 15)
    assert r"z\x1b[2J.wav: it differs from its source: by up to 1, first in frame" in str(found)
    assert scrub.noted_starts(copy).tolist() == [Column(copy / "index-1/start").read_all()[14]]
    assert set(snapshot(copy).items() - before.items()) == {
        (note := copy / "features/differing.json", note.read_bytes())
    }
    assert list(distmfcc.verify(copy).damaged) == [ODD_ID]


def test_a_store_that_cannot_take_the_note(copy, monkeypatch):
    change_clip(copy, 14, lambda rows: rows + 1)
    write = Disk.write_files

    def refuse(disk, folder, files):
        if copy in folder.parents:
            raise OSError(30, "Read-only file system")
        write(disk, folder, files)

    monkeypatch.setattr(Disk, "write_files", refuse)
    found = distmfcc.verify(copy, sample=100)
    assert list(found.damaged) == [ODD_ID]
    assert "not writable" in str(found)


def test_sources_that_are_not_as_they_were_are_passed_over(tmp_path):
    files = [put(tmp_path / f"{name}.wav", encode(speech(2000))) for name in "abcdef"]
    lines = [f"{file.stem} {file}" for file in files] + [
        f"g echo >>{tmp_path}/ran; cat {files[0]} |"
    ]
    scp = put(tmp_path / "wav.scp", "\n".join(lines).encode())
    store = run_job(scp, tmp_path / "out", allow_commands=True)[1]
    (tmp_path / "ran").unlink()
    status = files[4].stat()
    files[1].unlink()
    files[2].unlink()
    os.mkfifo(files[2])
    os.utime(files[3], (1, 1))
    files[4].write_bytes(bytes(status.st_size))
    os.utime(files[4], ns=(status.st_atime_ns, status.st_mtime_ns))
    found = distmfcc.verify(store.path, sample=7)
    assert (found.ok, found.recomputed) == (True, 2)
    assert {sources.GONE, sources.NOT_A_FILE, sources.CHANGED, sources.COMMAND} < set(
        found.passed_over
    )
    assert found.passed_over.total() == 5
    assert distmfcc.verify(store.path, sample=2).recomputed == 2
    change_column(store.path, "source", lambda _: [f"touch {tmp_path}/ran"] * 7)
    change_column(store.path, "source_access", lambda access: np.full_like(access, 2))
    assert distmfcc.verify(store.path, sample=7).passed_over == {sources.COMMAND: 7}
    assert not (tmp_path / "ran").exists()


def stereo(samples, start=4000):
    return np.column_stack([speech(samples, start), speech(samples, start + 30_000)])


def segments(folder):
    put(folder / "a.flac", encode(stereo(12_000), "FLAC"))
    put(folder / "wav.scp", f"a {folder}/a.flac\n".encode())
    put(folder / "segments", b"one a 0.10003 0.35\ntwo a 0.3 -1\n")
    return folder


def named_channels(folder):
    put(folder / "a.wav", encode(stereo(9000)))
    return put(
        folder / "a.csv", b"id,path,start,duration,channel\nx,a.wav,0.1,0.2,1\ny,a.wav,0,0.3,\n"
    )


def tar(folder):
    folder.mkdir()
    with tarfile.open(folder / "a.tar", "w") as archive:
        for name in "ab":
            archive.add(
                put(folder / name, encode(stereo(4000, ord(name) ** 2), "FLAC")), f"{name}.flac"
            )
    return folder / "a.tar"


def parquet(folder):
    folder.mkdir()
    audio = [{"bytes": encode(stereo(4000, 9000 * n)), "path": f"{n}.wav"} for n in range(2)]
    pyarrow.parquet.write_table(pyarrow.table({"audio": audio}), folder / "a.parquet")
    return folder / "a.parquet"


@pytest.mark.parametrize("make", [segments, named_channels, tar, parquet])
def test_every_variant_of_every_kind_of_source_is_found_again(tmp_path, device, make):
    audio = {"channel": "each", "speeds": [0.9, 1.0]}
    options = {"features": {"dither_lsb": 30}, "audio": audio, "cluster": {"device": device}}
    store = run_job(make(tmp_path / "in"), tmp_path / "out", **options)[1]
    assert len(store) >= 6
    found = distmfcc.verify(store.path, sample=100)
    assert (found.ok, found.recomputed) == (True, len(store)), found

    for name in ("access", "extent", "rounding"):  # as before 0.5.0
        shutil.rmtree(store.path / f"index-1/source_{name}", ignore_errors=True)
    found = distmfcc.verify(store.path, sample=100)
    assert not found.is_damaged
    assert found.passed_over == ({} if make in (tar, parquet) else {sources.INEXACT: len(store)})


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Audio with bands that hold only rounding noise."""
    folder, silence = tmp_path_factory.mktemp("awkward"), np.zeros(1500, np.int16)
    put(folder / "0.wav", encode(speech(4000)))
    put(folder / "1.wav", encode(resampled(speech(4000, 20_000), 16_000, 8000), rate=8000))
    put(
        folder / "2.mp3", ffmpeg(speech(4000, 50_000), "mp3", "libmp3lame", 48_000, bit_rate=32_000)
    )
    put(folder / "3.flac", encode(np.r_[silence, speech(4000), silence], "FLAC", rate=22_050))
    put(folder / "4.wav", encode(silence))
    put(folder / "5.wav", encode(silence + 8, rate=8000))
    return folder


def one_frame_of(make):
    def change(rows):
        rows[len(rows) // 2] = make(rows)
        return rows

    return change


WRONG = {
    "shifted": lambda rows: np.roll(rows, 1, axis=0),
    "another clip": lambda rows: rows[::-1].copy(),
    "a garbage frame": one_frame_of(
        lambda rows: np.random.default_rng(0).normal(rows.mean(0), rows.std(0))
    ),
    "a huge frame": one_frame_of(lambda _: 3e38),
    "NaN": one_frame_of(lambda rows: np.r_[np.nan, rows[len(rows) // 2, 1:]]),
    "scaled": lambda rows: rows * 1.1,
}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"features": "kaldi-mfcc"},
        {"features": {"preset": "whisper", "dither_lsb": 1}, "audio": {"speeds": 0.8}},
        {"features": {"preset": "lhotse-fbank", "cmvn": "mean-variance", "deltas": {"order": 1}}},
    ],
    ids=["mfcc-12", "kaldi-mfcc", "whisper", "cmvn"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_rounding_passes_and_wrong_rows_do_not(awkward, tmp_path, run_on, engine_place, options):
    store = run_on(engine_place, awkward, tmp_path / "out", **options)[1]
    found = distmfcc.verify(store.path, sample=6)
    assert found.ok, found
    assert found.recomputed >= 4
    assert set(found.passed_over) <= {tolerance.ONLY_NOISE}
    for name, change in WRONG.items() if engine_place != "cpu" else ():
        copy = shutil.copytree(store.path, tmp_path / name)
        for position in range(3):
            change_clip(copy, position, change)
        assert list(distmfcc.verify(copy, sample=6).damaged) == store.ids[:3], name


@pytest.mark.parametrize("preset", ["kaldi-mfcc", "lhotse-fbank"])
def test_a_source_that_is_one_decibel_quieter_is_found(tmp_path, device, preset):
    samples = resampled(speech(8000), 16_000, 8000)
    file = put(tmp_path / "in/a.wav", encode(samples, rate=8000))
    store = run_job(file, tmp_path / "out", features=preset, cluster={"device": device})[1]
    status = file.stat()
    file.write_bytes(encode(samples * 0.89, rate=8000))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list(distmfcc.verify(store.path, sample=1).damaged) == store.ids


def test_a_long_clip_is_compared_in_parts(monkeypatch):
    monkeypatch.setattr(tolerance, "_VALUES_AT_A_TIME", 40 * 100)
    options, samples = FeatureOptions(), np.r_[speech(80_000), np.zeros(8000, np.int16)]
    fresh, bands = (
        distmfcc.extract(samples, 16_000, each, device="cpu")
        for each in (options, tolerance.bands_of(options))
    )
    # Noise in the closing silence moves the mean, and so every frame.
    samples = as_float(samples) + np.random.default_rng(0).normal(0, 1e-9, len(samples))
    stored = distmfcc.extract(samples.astype(np.float32), 16_000, device="cpu")
    assert np.abs(stored - fresh)[:100].max() > 1
    recipe = build_recipe(options, 16_000)
    assert tolerance.difference(recipe, stored, fresh, bands) is None
    for frame in (100, 199, 250):
        wrong = stored.copy()
        wrong[frame] = stored[frame - 30]
        assert tolerance.difference(recipe, wrong, fresh, bands).endswith(f"frame {frame}")


@pytest.fixture
def service():
    with only_object_store() as server:
        yield server


def test_a_store_and_its_sources_in_a_bucket(service, tmp_path):
    bucket = service.new_bucket()
    write_corpus(tmp_path, 3)
    store = run_job(bucket.upload(tmp_path, "in"), f"{bucket.url}/out")[1]
    found = distmfcc.verify(f"{bucket.url}/out", sample=3)
    assert (found.ok, found.recomputed) == (True, 3)

    service.fault = lambda request, _: "/in/" in request.path and error(403, "ExpiredToken")
    assert distmfcc.verify(store.path, sample=3).passed_over == {sources.OUT_OF_REACH: 3}
    service.fault = lambda request, _: "/features/c/" in request.path and error(403, "AccessDenied")
    with pytest.raises(StoreError, match="cannot be read: access is denied"):
        distmfcc.verify(store.path)
    service.fault = None

    scrub.note_differing(Url(f"{bucket.url}/out"), [0])
    assert len(distmfcc.verify(store.path).damaged) == 1
    scrub.forget_notes(store.path)
    shard = bucket.contents("out/features/c/0/")["0"]
    for content in (b"", shard[:-1], shard[-4100:], b"?" + shard[1:]):
        bucket.put("out/features/c/0/0", content)
        assert list(distmfcc.verify(store.path).damaged) == store.ids


def test_a_signed_link_is_passed_over(tmp_path):
    with WebServer().running() as web:
        web.files = {"/a.wav": encode(speech(2000)), "/b.wav": encode(speech(3000))}
        web.fault = lambda request, _: request.full_path == "/b.wav?" and error(403, "AccessDenied")
        links = f"id,path\na,{web.url}/a.wav\nb,{web.url}/b.wav?Signature={SECRET}\n"
        store = run_job(put(tmp_path / "links.csv", links.encode()), tmp_path / "out")[1]
        found = distmfcc.verify(store.path, sample=2)
    assert (found.ok, found.recomputed, found.passed_over) == (True, 1, {sources.NO_ANSWER: 1})
