"""Which reader gets an input, what travels into the store, commands, and `distmfcc plan`."""

import io
import json
import os
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import distmfcc
from distmfcc import Job, JobError
from distmfcc.basics.packed import Packed, first_alike
from distmfcc.processes import children
from distmfcc.sources import commands, sample
from distmfcc.sources.manifests import text
from tests.support import RATE, assert_holds, encode, put, run_cli, run_job, snapshot, speech

CLIP = speech(8000)
WAV = encode(CLIP)


def tar_of(*names):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(WAV)
            archive.addfile(member, io.BytesIO(WAV))
    return content.getvalue()


@pytest.fixture
def corpus(tmp_path):
    for name in ("a", "b", "c"):
        put(tmp_path / f"audio/{name}.wav", WAV)
    for number in range(11):
        put(tmp_path / f"shards/s{number:02d}.tar", tar_of(f"t{number}.wav"))
    put(tmp_path / "lists/one.csv", b"id,path\nx,../audio/a.wav\n")
    put(tmp_path / "lists/two.csv", b"id,path\ny,../audio/b.wav\n")
    put(tmp_path / "lists/three.dat", b"../audio/c.wav\n")
    for name in ("train_1", "train_2"):
        put(tmp_path / f"data/{name}/wav.scp", f"{name} {tmp_path}/audio/a.wav\n".encode())
        put(tmp_path / f"data/{name}/notes.txt", b"words")
    return tmp_path


def planned(input, output="/nowhere/out", **options):
    return distmfcc.plan_job(Job(input=input, output=output, **options))


@pytest.mark.parametrize(
    ("inputs", "options", "expected"),
    [
        (["shards"], {}, [f"t{number}" for number in range(11)]),
        (["shards/s{08..10}.tar"], {}, ["t8", "t9", "t10"]),
        (["shards/s_OP_00..01_CL_.tar"], {}, ["t0", "t1"]),
        (["shards/s1*.tar"], {}, ["t10"]),
        (["lists/*.csv"], {}, ["x", "y"]),
        (["lists/three.dat"], {}, ["../audio/c.wav"]),
        (["lists/three.dat"], {"format": "LIST"}, ["../audio/c.wav"]),
        (["data/train_*"], {}, ["train_1", "train_2"]),
        (["lists/two.csv", "audio/a.wav", "data/train_1"], {}, ["y", "a.wav", "train_1"]),
    ],
)
def test_inputs_are_recognised_and_keep_their_order(corpus, inputs, options, expected):
    _, store = run_job([corpus / each for each in inputs], corpus / "out", **options)
    assert_holds(store, dict.fromkeys(expected, CLIP))


def test_loose_audio_comes_before_archives_and_a_wav_scp_before_both(corpus):
    put(corpus / "audio/backup.tar", tar_of("old.wav"))
    found = planned(corpus / "audio")
    assert (found.input_formats, found.clips, found.passed_over) == (["folder"], 3, {".tar": 1})
    assert planned(corpus / "audio", format="tar").clips == 1
    put(corpus / "audio/wav.scp", b"only a.wav\n")
    assert planned(corpus / "audio").input_formats == ["kaldi"]
    assert planned(corpus / "audio", format="folder").clips == 3


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("lists", "has no audio.*or the manifest itself"),
        ("data", "has no audio.*a Kaldi directory"),
        ("shards/s{10..11}.tar", r"no file or folder .*s11\.tar"),
        ("shards/s{0..9999999999}.tar", "at most 1,000,000 names"),
        ("shards/s{3..1}.tar", "must count upwards"),
    ],
)
def test_an_input_that_is_not_clear_is_refused(corpus, location, message):
    with pytest.raises(JobError, match=message):
        planned(corpus / location)


def test_equal_ids_are_refused_with_both_places(corpus):
    put(corpus / "lists/two.csv", b"id,path\ny,../audio/b.wav\n\nx,../audio/c.wav\n")
    with pytest.raises(JobError, match=r"one\.csv, line 2 and .*two\.csv, line 4 .* 'x'"):
        planned(corpus / "lists/*.csv")
    put(corpus / "shards/s01.tar", tar_of("t0.wav"))
    with pytest.raises(JobError, match=r"s00\.tar and .*s01\.tar .* 't0'"):
        planned(corpus / "shards")


def test_missing_files_fail_alone_unless_all_are_missing(corpus):
    listed = put(corpus / "list.txt", b"gone/a.wav\naudio/a.wav\n")
    _, store = run_job(listed, corpus / "out")
    assert store.ids == ["audio/a.wav"]
    assert "No such file" in store.failures["gone/a.wav"]
    put(corpus / "gone/a.wav", WAV)
    assert run_job(listed, corpus / "out")[1].ids == ["gone/a.wav", "audio/a.wav"]
    with pytest.raises(JobError, match=r"none of the files.*/x/a\.wav.*audio_root"):
        planned(put(corpus / "absolute.txt", b"/x/a.wav\n"))


def test_columns_of_any_name_travel_in_step_with_the_ids(corpus):
    odd = {"start": 1, "source": "s", "../Up": "u", "gender": "f", "column_0": "c"}
    rows = [
        {"id": "gone", "audio_filepath": "audio/gone.wav", "duration": 0.5, "text": "lost"},
        {"id": "a", "audio_filepath": "audio/a.wav", "duration": 0.5, "text": "ein\nText"},
        {"id": "b", "audio_filepath": "audio/b.wav", "duration": 0.25} | odd,
    ]
    manifest = put(corpus / "m.jsonl", "\n".join(map(json.dumps, rows)).encode())
    _, store = run_job([manifest, corpus / "audio/c.wav"], corpus / "out")
    assert store.ids == ["a", "b", "c.wav"]
    assert store.columns["text"] == ["ein\nText", "", ""]
    assert {name: store.columns[name] for name in odd} == {
        name: ["", str(value), ""] for name, value in odd.items()
    }
    assert store.sources == [str(corpus / f"audio/{name}.wav") for name in "abc"]
    assert store.durations.tolist() == [0.5, 0.25, 0.5]
    index = zarr.open_group(corpus / "out", mode="r")["index-1"]
    assert index["gender"][1] == "f"
    assert index[index.attrs["columns"]["../Up"]][1] == "u"
    assert index["source_end"][:].tolist() == [0.5, 0.25, -1]


def test_speaker_cmvn_needs_a_speaker_for_every_clip(corpus):
    table = put(corpus / "t.csv", b"path,speaker\naudio/a.wav,s\naudio/b.wav,\n")
    for location, clip in ((table, "audio/b.wav"), (corpus / "audio", "a.wav")):
        with pytest.raises(JobError, match=f"'{clip}' has no speaker.*speaker_pattern"):
            run_job(location, corpus / "out", features={"cmvn_scope": "speaker"})
    assert not (corpus / "out").exists()


def test_an_id_that_now_names_another_file_is_redone_but_a_corpus_may_move(corpus):
    for name in "ab":  # alike in size and time, as after unpacking
        os.utime(corpus / f"audio/{name}.wav", ns=(0, 10**18))
    run_job(put(corpus / "t.csv", b"id,path\nx,audio/a.wav\n"), corpus / "out")
    shutil.copytree(corpus / "audio", corpus / "noisy")
    for path in (b"audio/b.wav", b"noisy/b.wav", b"audio/a.wav"):
        report, _ = run_job(put(corpus / "t.csv", b"id,path\nx," + path), corpus / "out")
        assert report.changes.redone == 1
    (corpus / "audio").rename(corpus / "moved")
    report, store = run_job(put(corpus / "t.csv", b"id,path\nx,moved/a.wav\n"), corpus / "out")
    assert (report.hours_computed, store.sources) == (0, [str(corpus / "moved/a.wav")])


@pytest.mark.usefixtures("decoding_here")
def test_commands_fail_on_any_stage_and_keep_their_secrets(corpus, monkeypatch):
    monkeypatch.setattr(commands, "MAX_OUTPUT_BYTES", 1 << 20)
    audio = corpus / "audio/a.wav"
    lines = {
        "closed-early": f"(cat {audio}; yes) | head -c {len(WAV)}",
        "first-stage": f"(cat {audio}; echo no https://me:hunter2@h/a?hunter2 >&2; exit 3) | cat",
        "silent": "PASSWORD=hunter2 true",
        "syntax": "echo hunter2 )",
        "endless": "while sleep 0.01; do head -c 500000 /dev/zero; done",
    }
    listed = put(corpus / "wav.scp", "".join(f"{k} {v} |\n" for k, v in lines.items()).encode())
    _, store = run_job(listed, corpus / "out", allow_commands=True)
    assert_holds(store, {"closed-early": CLIP})
    assert store.sources == ["(command)"]
    assert "status 3 (no https://h/a)" in store.failures["first-stage"]
    assert "printed no audio" in store.failures["silent"]
    assert "syntax error" in store.failures["syntax"]
    assert "printed over" in store.failures["endless"]
    assert not any(b"hunter2" in content for content in snapshot(corpus / "out").values())


def test_a_plan_foretells_the_store_and_writes_nothing(tmp_path):
    put(tmp_path / "a.flac", encode(speech(160 * RATE), "FLAC"))
    put(tmp_path / "b.ogg", encode(np.c_[CLIP, CLIP], "OGG", "VORBIS", rate=8000))
    put(tmp_path / "page.wav", b"<html>404</html>")
    rows = ["a.flac,1,151", "b.ogg,,", "a.flac,159,170", "page.wav,,", "gone.wav,,"]
    table = put(tmp_path / "t.csv", "\n".join(["path,start,end", *rows]).encode())
    before = snapshot(tmp_path)
    options = {"features": "lhotse-fbank", "audio": {"channel": "each", "speeds": [1, 0.5]}}
    found = planned(table, tmp_path / "out", **options)
    done = run_cli("plan", "--input", table, "--output", tmp_path / "out")
    assert (snapshot(tmp_path), (tmp_path / "out").exists()) == (before, False)

    report, _ = run_job(table, tmp_path / "out", **options)
    assert (found.clips, found.failures, found.refusals) == (report.clips, report.failures, [])
    assert found.hours == pytest.approx(report.hours)
    size = sum(map(len, snapshot(tmp_path / "out").values()))
    assert found.store_bytes == pytest.approx(size, rel=0.02)
    assert done.returncode == 1
    for line in ("Clips:    2, from 4 recordings", "FLAC (50%)", "8,000 Hz (50%)", "Problems: 3"):
        assert line in done.stdout


def test_a_plan_estimates_from_a_sample_and_counts_every_missing_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_MOST_HEADERS", 20)
    lengths = np.random.default_rng(0).integers(8000, 30_000, 100)
    for number, length in enumerate(lengths):
        put(tmp_path / f"{number}.wav", encode(speech(length)))
    found = planned(put(tmp_path / "l.txt", "".join(f"{n}.wav\n" for n in range(130)).encode()))
    assert (found.clips, found.formats, found.failure_count) == (100, {"WAV": 20}, 30)
    assert found.hours == pytest.approx(lengths.sum() / RATE / 3600, rel=0.01)
    assert "Hours:    about" in str(found)


def test_a_plan_runs_no_command_and_tells_of_a_refusal(corpus):
    listed = put(corpus / "wav.scp", f"a touch {corpus}/ran |\n".encode())
    found = planned(listed, corpus / "audio", allow_commands=True)
    assert (found.clips, found.hours, (corpus / "ran").exists()) == (1, None, False)
    assert "not a distmfcc store" in found.refusals[0]
    done = run_cli("plan", "--input", listed, "--output", corpus / "out")
    assert (done.returncode, "allow_commands" in done.stderr) == (2, True)
    assert run_cli("plan", "--input", corpus / "audio", "--output", corpus / "out").returncode == 0


def test_strings_are_alike_only_if_they_are_equal(monkeypatch):
    strings = Packed.of(["b", "a", "b", "", "a", "b", "c"])
    for _ in ("true hashes", "one hash for all"):
        assert first_alike(strings).tolist() == [0, 1, 0, 3, 1, 0, 6]
        numbers = np.array([5, 5, 6, 5, 5, 6, 5])
        assert first_alike(strings, numbers).tolist() == [0, 1, 2, 3, 1, 2, 6]
        monkeypatch.setattr("distmfcc.basics.packed.hash", lambda key: 0, raising=False)


def test_a_large_manifest_is_read_by_several_processes_in_order(corpus, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(children, "usable_cores", lambda: {0, 1})
    started, start = [], children.start_python
    monkeypatch.setattr(
        children, "start_python", lambda *a, **k: started.append(a) or start(*a, **k)
    )
    source = {"type": "file", "channels": [0], "source": str(corpus / "audio/a.wav")}
    recording = {"id": "r", "sources": [source], "duration": 0.5}
    cuts = [
        {"id": f"c{i}", "start": i / 1000, "duration": 0.1, "recording": recording}
        | {"supervisions": [{"text": f"t{i}"}], "type": "MonoCut"}
        for i in range(200)
    ]
    manifest = put(corpus / "cuts.jsonl", "\n".join(map(json.dumps, cuts)).encode())
    _, store = run_job(manifest, corpus / "out")
    assert_holds(store, {f"c{i}": CLIP[16 * i :][:1600] for i in range(200)})
    assert (store.columns["text"], len(started)) == ([f"t{i}" for i in range(200)], 2)
    put(manifest, manifest.read_bytes().replace(b'"c190"', b"c190"))
    with pytest.raises(JobError, match=r"cuts\.jsonl, line 191: it is not valid JSON"):
        planned(manifest)


def test_a_stray_sample_does_not_stand_in_for_a_corpus(corpus):
    put(corpus / "shards/sample.wav", WAV)
    put(corpus / "data/train_1/wav/a.wav", WAV)
    for location, kind, clips in (("shards", "tar", 11), ("data/*", "kaldi", 2)):
        with pytest.raises(JobError, match=f"has loose audio.*`format: {kind}`"):
            planned(corpus / location)
        assert planned(corpus / location, format=kind).clips == clips
        assert planned(corpus / location, format="folder").clips == 1


def test_segments_that_cannot_be_read_are_not_taken_for_none(corpus):
    (corpus / "data/train_1/segments").symlink_to("gone")
    with pytest.raises(JobError, match="segments cannot be read"):
        planned(corpus / "data/train_1")
    listed = put(corpus / "data/train_2/segments", b"u train_2 0 0.1\nv train_2 0.1 0.2\n")
    assert planned(listed).clips == 2
    assert planned(listed.parent.rename(corpus / "segments")).clips == 2


def test_the_sides_of_a_call_in_a_nemo_manifest(tmp_path):
    sides = np.c_[CLIP, speech(8000, start=50_000)]
    put(tmp_path / "call.wav", encode(sides))
    for field, columns in (("channel", {}), ("side", {"channel": "side"})):
        rows = [{"audio_filepath": "call.wav", field: side} for side in (1, 0)]
        manifest = put(tmp_path / "m.jsonl", "\n".join(map(json.dumps, rows)).encode())
        _, store = run_job(manifest, tmp_path / field, columns=columns)
        assert_holds(store, {f"call.wav_ch{side}": sides[:, side].copy() for side in (1, 0)})


@pytest.mark.parametrize(
    ("location", "columns", "message"),
    [
        ("m.jsonl", {"text": "transcrpt"}, "columns.text: no line of .* has 'transcrpt'"),
        ("m.jsonl", {"start": "start"}, "columns.start: with nemo input.*path, id"),
        ("data/train_1", {"text": "words"}, "with kaldi input.*none"),
        ("audio", {"id": "name"}, "with folder input.*none"),
    ],
)
def test_a_column_that_would_be_ignored_is_refused(corpus, location, columns, message):
    put(corpus / "m.jsonl", b'{"audio_filepath": "audio/a.wav", "start": 0.1}\n')
    with pytest.raises(JobError, match=message):
        planned(corpus / location, columns=columns)


@pytest.mark.parametrize(
    "names",
    ["segment_start,segment_end", "tmin,tmax", "start_sample,x", "start,dur", "start,length"],
)
def test_times_under_other_names_are_not_overlooked(corpus, names):
    with pytest.raises(JobError, match="looks like each clip's"):
        planned(put(corpus / "t.csv", f"id,path,{names}\nx,audio/a.wav,0.1,0.2\n".encode()))


def test_a_nemo_manifest_needs_its_shards_and_swallows_no_others(corpus):
    manifest = put(corpus / "m.jsonl", b'{"audio_filepath": "t3.wav", "shard_id": 3}\n')
    assert planned([manifest, corpus / "shards"]).clips == 1
    with pytest.raises(JobError, match="Add the shards"):
        planned(manifest)
    with pytest.raises(JobError, match=r"no line names anything in .*other\.tar"):
        planned([manifest, corpus / "shards", put(corpus / "other.tar", tar_of("o.wav"))])


def test_a_key_with_decimals_is_the_same_in_any_shard(tmp_path):
    put(tmp_path / "in/0.tar", tar_of("talk_0.0-1.5.wav"))
    put(tmp_path / "in/1.tar", tar_of("talk_0.5-3.5.wav", "a.clean.wav"))
    assert run_job(tmp_path / "in", tmp_path / "out")[1].ids == [
        "talk_0.0-1.5",
        "talk_0.5-3.5",
        "a",
    ]


def test_links_in_any_column_lose_only_their_secrets(tmp_path):
    links = ["see https://h/é?X-Amz-Signature=hunter2 à", "s3://me:hunter2@h/", "http://h/w?v=1"]
    table = pa.table({"audio": [WAV] * 3, "link": links})
    pq.write_table(table, tmp_path / "a.parquet")
    _, store = run_job(tmp_path / "a.parquet", tmp_path / "out")
    assert store.columns["link"] == ["see https://h/é à", "s3://h/", "http://h/w?v=1"]
    with pytest.raises(JobError, match="expected a path") as refusal:
        Job(input={"url": "https://h/a?jwt=hunter2"}, output=tmp_path)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("rows", "speeds", "is_taken"),
    [
        ("u, u_ch1,1", [1], True),
        ("u, u_ch1,1", [0.9], True),
        ("u, u_ch1_sp0.9,1", [0.9, 1], True),
        ("u,0 u_sp0.9,1", [0.9, 1], True),
        ("u,0 u_sp0.9,1", [0.9, 1.1], False),
        ("u,0 u_ch1,1", [0.9, 1], False),
        ("u, u_ch1,", [0.9, 1], False),
        ("u, u_sp0.9,0", [0.9, 1], False),
    ],
)
def test_suffixes_never_make_two_ids_equal(tmp_path, rows, speeds, is_taken):
    put(tmp_path / "a.wav", encode(np.c_[CLIP, CLIP]))
    lines = ["id,channel,path", *(f"{row},a.wav" for row in rows.split())]
    table = put(tmp_path / "t.csv", "\n".join(lines).encode())
    audio = {"channel": "each", "speeds": speeds}
    if is_taken:
        with pytest.raises(JobError, match="a clip of u would have the id of u_"):
            run_job(table, tmp_path / "out", audio=audio)
    else:
        ids = run_job(table, tmp_path / "out", audio=audio)[1].ids
        assert len(set(ids)) == len(ids)


def test_a_plan_knows_whether_an_unfinished_store_can_be_resumed(corpus, monkeypatch):
    table = put(corpus / "t.csv", b"path,text\naudio/a.wav,one\n")
    monkeypatch.delattr("distmfcc.running.tally.Tally.stored")
    with pytest.raises(distmfcc.RunError):
        run_job(table, corpus / "out")
    assert planned(table, corpus / "out").refusals == []
    other = put(corpus / "u.csv", b"path,text\naudio/a.wav,two\n")
    assert "is an unfinished store of" in planned(other, corpus / "out").refusals[0]


def test_numbered_folders_with_equal_names_are_refused(tmp_path):
    for part in ("part0", "part1"):
        put(tmp_path / part / "a.wav", WAV)
    with pytest.raises(JobError, match=r"part0/a\.wav and .*part1/a\.wav would both have the id"):
        planned(tmp_path / "part{0..1}")


def test_commands_get_the_users_environment_on_a_local_cluster(corpus, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    names = "${PYTHONPATH-},${PYTHONHASHSEED-},$OMP_NUM_THREADS"
    put(
        corpus / "k/wav.scp", f"a echo {names} > {corpus}/seen; cat {corpus}/audio/a.wav |".encode()
    )
    run_job(corpus / "k", corpus / "out", allow_commands=True, cluster={"workers": 1})
    assert (corpus / "seen").read_text() == f"{os.environ.get('PYTHONPATH', '')},,7\n"
