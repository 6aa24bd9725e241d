"""What every export promises, and the Kaldi and .npy formats."""

import errno
import os
import random
import re
import shutil
import sys
import unicodedata
from dataclasses import replace
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

import kaldiio
import numpy as np
import pytest

import distmfcc
from distmfcc import JobError
from distmfcc.integrations import staging
from distmfcc.integrations.exports.arrays import FileNames
from distmfcc.integrations.exports.kaldi_keys import keys_of
from distmfcc.integrations.exports.pins import read_pinned
from tests.exporting import OLD_STORES, command, json_lines, with_index, write_calls
from tests.servers import only_object_store
from tests.support import (
    assert_same_bits,
    encode,
    flip_a_bit,
    put,
    run_job,
    run_python,
    snapshot,
    speech,
)

LISTS = {"lhotse": "cuts.jsonl.gz", "kaldi": "feats.scp", "npy": "arrays.jsonl"}
AWKWARD_IDS = [
    *["../up", "../../up", "/tmp/root", "a/../../b", "..", ".", "a/", "a//b", "a/b", "./a", "~"],
    *["s3://bucket/key", "C:\\x\\..\\y", "new\nline", "\x1b[31m", "a b", "a%20b", "a\u00a0b", "-"],
    *["Case", "case", "CASE/x", "case/X", "é", "e\u0301", "x", "x.npy/y", "x.NPY/z", "x/y", "nul"],
    *["é" * 300, "é" * 301, "d/" * 3000 + "e", "=1+1", "case~20", "rm -r x |", "f:12", "f[0:3]"],
]


def pairs(path):
    return dict(line.partition(" ")[::2] for line in path.read_text().splitlines())


def assert_arrays_hold(folder, store):
    listed = json_lines(folder / "arrays.jsonl")
    assert [line["id"] for line in listed] == store.ids
    for line, features in zip(listed, store, strict=True):
        assert_same_bits(np.load(folder / line["file"]), features)
    return listed


def assert_ark_holds(folder, store):
    has_own_keys = (folder / "keys.jsonl").exists()
    ids = (
        {each["key"]: each["id"] for each in json_lines(folder / "keys.jsonl")}
        if has_own_keys
        else {}
    )
    by_script = kaldiio.load_scp(str(folder / "feats.scp"))
    assert list(by_script) == sorted(by_script, key=str.encode)
    assert len(by_script) == np.count_nonzero(store.lengths)
    in_turn = kaldiio.load_ark(str(folder / "feats.ark"))
    for (key, features), listed in zip(in_turn, by_script, strict=True):
        assert_same_bits(features, store[ids.get(key, key)])
        assert_same_bits(by_script[listed], features)


def test_a_kaldi_data_directory(calls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = command("export", calls.path, "--to", "Kaldi", "--output", "| my [data]:1")
    assert (done.exit_code, "left out: 4" in done.stdout) == (0, True)
    folder = tmp_path / "| my [data]:1"
    monkeypatch.chdir("/")
    assert_ark_holds(folder, calls)
    speakers, key = pairs(folder / "utt2spk"), "ann_ch1_sp0.8-b%20one_ch1_sp0.8"
    assert list(speakers.values()) == sorted(speakers.values())
    assert list(speakers) == " ".join(pairs(folder / "spk2utt").values()).split()
    names = "utt2spk", "text", "utt2num_frames", "utt2dur", "utt2lang"
    files = [pairs(folder / name) for name in names]
    assert all(list(file) == list(speakers) for file in files)
    assert [file[key] for file in files] == ["ann_ch1_sp0.8", "two lines $5", "125", "1.25", "en"]
    assert pairs(folder / "spk2gender") == {name: "fm"["bob" in name] for name in speakers.values()}
    assert (folder / "frame_shift").read_text() == "0.01\n"


def test_kaldi_keys_are_words_in_one_order_by_utterance_and_by_speaker():
    assert keys_of(["s-2", "r-1"], ["s", "r"]) == ([1, 0], ["r-1", "s-2"], ["r", "s"])
    chance = random.Random(0)

    def word(least):
        return "".join(chance.choices("ab-!+% \n\u2003é", k=chance.randint(least, 3)))

    for _ in range(500):
        ids = sorted({word(1) for _ in range(8)})
        given = [word(0) for _ in ids]
        places, utterances, speakers = keys_of(ids, given)
        assert all(len(key.split()) == 1 for key in utterances + speakers)
        assert utterances == sorted(set(utterances), key=str.encode)
        assert speakers == sorted(speakers, key=str.encode)
        assert all(
            unquote(key).endswith(ids[at]) for at, key in zip(places, utterances, strict=True)
        )
        people = [given[at] or at for at in places]
        assert (
            len(set(zip(people, speakers, strict=True))) == len(set(people)) == len(set(speakers))
        )


def test_no_id_escapes_or_takes_another_ids_place(calls, tmp_path):
    texts = ["=cmd()\r\n\x07"] * len(AWKWARD_IDS)
    store = with_index(calls, tmp_path / "store", AWKWARD_IDS, text=texts)
    before, folder = snapshot(tmp_path), tmp_path / "a/b/out"
    distmfcc.export(store, folder, "npy")
    listed = assert_arrays_hold(folder, store)
    assert listed[0]["columns"] == {"text": texts[0]}
    assert listed[AWKWARD_IDS.index("a/b")]["file"] == "arrays/a/b.npy"
    made = {folder / line["file"] for line in listed} | {folder / "arrays.jsonl"}
    assert set(snapshot(tmp_path)) - set(before) == made
    distmfcc.export(store, folder, "kaldi")
    assert_ark_holds(folder, store)
    assert set(pairs(folder / "text").values()) == {"=cmd()"}


def test_file_names_differ_on_any_file_system():
    chance, names = random.Random(0), FileNames()
    pieces = ["a", "A", "/", ".", "..", ".npy", " ", "~1", "%2F", "\\", "é", "e\u0301", "con", "\t"]
    ids = {"".join(chance.choices(pieces, k=chance.randint(1, 5))) for _ in range(5000)}
    paths = [names.of(each, number) for number, each in enumerate([*sorted(ids), *AWKWARD_IDS])]
    files = {unicodedata.normalize("NFC", path).lower() for path in paths}
    assert len(files) == len(paths)
    assert not files & {str(parent) for file in files for parent in Path(file).parents}
    for part in {part for path in paths for part in path.split("/")}:
        assert (part.strip(". "), part.isprintable() or "\xa0" in part) == (part, True)
        assert 0 < len(part.encode()) < 256
        assert part.lower().split(".")[0] != "con"


@pytest.mark.parametrize("path", OLD_STORES, ids=lambda path: path.name)
def test_stores_of_earlier_releases(path, tmp_path):
    for to, check in [("npy", assert_arrays_hold), ("kaldi", assert_ark_holds)]:
        distmfcc.export(path, tmp_path, to)
        check(tmp_path, distmfcc.open(path))


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_narrower_types_and_speaker_cmvn(tmp_path, dtype):
    features = {"preset": "lhotse-fbank", "cmvn": "mean", "cmvn_scope": "speaker"}
    options = {"features": features, "store": {"dtype": dtype}, "allow_failures": 1}
    store = run_job(write_calls(tmp_path), tmp_path / "store", **options)[1]
    for to in LISTS:
        distmfcc.export(store.path, tmp_path, to)
    assert_arrays_hold(tmp_path, store)
    assert_ark_holds(tmp_path, store)
    key = json_lines(tmp_path / "cuts.jsonl.gz")[1]["features"]["storage_key"]
    assert_same_bits(read_pinned(str(store.path), key, 20, 70), store["a"][20:70])
    assert distmfcc.info(store.path).dtype == dtype


def test_a_subset(calls, tmp_path):
    subset = calls.subset(positions=[5, 0, 9, 2])
    for to, check in [("npy", assert_arrays_hold), ("kaldi", assert_ark_holds)]:
        distmfcc.export(subset, tmp_path, to)
        check(tmp_path, subset)


def test_a_store_in_a_bucket(calls, tmp_path, monkeypatch):
    monkeypatch.setattr("distmfcc.store.table._BATCH_CLIPS", 5)
    with only_object_store() as server:
        url = server.new_bucket().upload(calls.path, "deep/calls.zarr")
        for to in LISTS:
            assert command("export", url, "--to", to, "--output", tmp_path).exit_code == 0
        features = json_lines(tmp_path / "cuts.jsonl.gz")[1]["features"]
        assert features["storage_path"] == url
        assert_same_bits(read_pinned(url, features["storage_key"], 3, 9), calls[1][3:9])
        assert replace(distmfcc.info(url), store=str(calls.path)) == distmfcc.info(calls.path)
        assert command("plot", url, "0", "--output", tmp_path / "clip.png").exit_code == 0
    assert_arrays_hold(tmp_path, calls)
    assert_ark_holds(tmp_path, calls)


@pytest.mark.parametrize(
    ("name", "made"),
    [
        ("c.jsonl", {"c.jsonl"}),
        ("feats.scp", {"feats.ark", "feats.scp", "utt2spk"}),
        ("dev.ark", {"dev.ark", "dev.scp", "dev.utt2spk"}),
    ],
)
def test_the_outputs_name_may_say_the_format(calls, tmp_path, name, made):
    assert command("export", calls.path, "--output", tmp_path / name).exit_code == 0
    assert made <= set(os.listdir(tmp_path))


@pytest.mark.parametrize(
    ("output", "to", "message"),
    [
        ("out", None, "Add --to"),
        ("out", "lhotze", "Did you mean lhotse"),
        ("all.npy", "npy", "each clip gets a file"),
        ("cuts.json", "lhotse", ".jsonl.gz"),
        ("cuts.jsonl", "kaldi", ".ark or .scp"),
        ("line\nbreak", "kaldi", "line"),
        ("a[0]/b[1]", "kaldi", "brackets"),
        ("file/below", "npy", "cannot be used"),
        ("s3://bucket/out", "npy", "is a URL"),
        ("store/new", "npy", "within the store"),
        ("link/new/cuts.jsonl", None, "within the store"),
        ("link/..", "kaldi", "within the store"),
    ],
)
def test_refusals_write_nothing(calls, tmp_path, monkeypatch, output, to, message):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(calls.path, "store")
    os.symlink("store/features", put(tmp_path / "file", b"").with_name("link"))
    before = set(tmp_path.rglob("*"))
    done = command("export", "store", "--output", output, "--overwrite", *["--to", to] * bool(to))
    assert (done.exit_code, message in done.stderr) == (2, True)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("to", LISTS)
def test_only_overwrite_replaces_files_and_it_follows_no_link(calls, tmp_path, to):
    precious, folder = put(tmp_path / "precious/a_ch0.npy", b"mine"), tmp_path / "out"
    notes = put(folder / "notes", b"mine")
    (folder / LISTS[to]).symlink_to(precious)
    (folder / "arrays").symlink_to(precious.parent)
    with pytest.raises(JobError, match=f"{LISTS[to]} exists.*--overwrite"):
        distmfcc.export(calls, folder, to)
    for _ in range(2):
        assert not distmfcc.export(calls, folder, to, overwrite=True).path.is_symlink()
    assert (snapshot(precious.parent), notes.read_bytes()) == ({precious: b"mine"}, b"mine")


def test_overwrite_keeps_what_is_not_the_exports(calls, tmp_path):
    mine = put(tmp_path / "arrays/deep/thesis.tex", b"mine")
    with pytest.raises(JobError, match=r"would delete .*thesis\.tex"):
        distmfcc.export(calls, tmp_path, "npy", overwrite=True)
    text = put(tmp_path / "text", b"mine")
    done = distmfcc.export(OLD_STORES[0].with_name("format-1"), tmp_path, "kaldi", overwrite=True)
    assert "left as it was: text" in str(done)
    assert mine.read_bytes() == text.read_bytes() == b"mine"


@pytest.mark.parametrize("to", LISTS)
@pytest.mark.parametrize(
    ("fault", "status"), [(KeyboardInterrupt, 130), (OSError(errno.ENOSPC, "No space"), 3)]
)
def test_an_export_that_stops_leaves_things_as_they_were(calls, tmp_path, to, fault, status):
    distmfcc.export(calls.subset(positions=[0]), tmp_path, to)
    before = snapshot(tmp_path), set(tmp_path.iterdir())
    for output in tmp_path, tmp_path / "new/folder":
        with mock.patch.object(staging, "_sync", side_effect=fault):
            done = command("export", calls.path, "--to", to, "--output", output, "--overwrite")
        assert (done.exit_code, snapshot(tmp_path), set(tmp_path.iterdir())) == (status, *before)


def test_a_killed_export_shows_nothing_and_the_next_clears_up(calls, tmp_path):
    script = (
        "import os, sys, distmfcc; os.sync = lambda: os._exit(9)\n"
        "distmfcc.export(sys.argv[1], sys.argv[2], 'npy')"
    )
    assert run_python("-c", script, calls.path, tmp_path).returncode == 9
    assert [name[0] for name in os.listdir(tmp_path)] == ["."]
    distmfcc.export(calls, tmp_path, "npy")
    assert sorted(os.listdir(tmp_path)) == ["arrays", "arrays.jsonl"]


def test_two_exports_to_one_place(calls, tmp_path, monkeypatch):
    monkeypatch.setattr("distmfcc.store.disk_lock.PATIENCE_SECONDS", 0)
    with staging.staged(calls.path, tmp_path, ["cuts.jsonl"], False) as stage:
        put(stage / "cuts.jsonl", b"first")
        with pytest.raises(JobError, match="another process"):
            distmfcc.export(calls, tmp_path / "cuts.jsonl")
    assert snapshot(tmp_path) == {tmp_path / "cuts.jsonl": b"first"}


def test_damaged_missing_and_empty_stores(calls, tmp_path, monkeypatch):
    def export(store):
        done = command("export", store, "--output", tmp_path / "out/feats.ark")
        assert not (tmp_path / "out").exists()
        return f"{done.exit_code} {done.stderr}"

    damaged = shutil.copytree(calls.path, tmp_path / "store")
    flip_a_bit(next(damaged.glob("features/c/*/0")), 100)
    assert re.match("3 .*is damaged", export(damaged))
    assert re.match("2 .*does not exist", export(tmp_path / "none"))
    assert re.match("2 .*nothing to export", export(with_index(calls, tmp_path / "e", []).path))
    monkeypatch.setitem(sys.modules, "kaldiio", None)
    assert re.match(r"2 .*distmfcc\[kaldi\]", export(calls.path))


@pytest.mark.parametrize("given", ["train", "train/wav.scp"])
def test_no_export_replaces_a_part_of_the_stores_input(tmp_path, output, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    folder, clip = tmp_path / "train", put(tmp_path / "a.wav", encode(speech(8000)))
    put(folder / "wav.scp", f"a {clip}\n".encode())
    for name in "utt2spk", LISTS["lhotse"], LISTS["npy"]:
        put(folder / name, b"a mine\n")
    store, before = run_job(given, output, features="lhotse-fbank")[1], snapshot(folder)
    os.symlink(folder, "link")
    monkeypatch.chdir("/")
    for to in LISTS:
        with pytest.raises(JobError, match="belongs to the store's input"):
            distmfcc.export(store, tmp_path / "link", to, overwrite=True)
    assert snapshot(folder) == before
    for _ in range(2):
        assert distmfcc.export(store, tmp_path, "kaldi", overwrite=True).clips == 1


@pytest.mark.parametrize("given", ["cuts.jsonl", "c*.jsonl"])
def test_a_manifest_that_was_the_input_is_not_replaced(calls, tmp_path, given):
    name, inputs = put(tmp_path / "cuts.jsonl", b"mine").name, [str(tmp_path / given)]
    refusal = pytest.raises(JobError, match="belongs to the store's input")
    with refusal, staging.staged(calls.path, tmp_path, [name], True, inputs):
        pass
