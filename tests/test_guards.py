"""What keeps a job from spoiling a store that is there."""

import os
import shutil
import subprocess
import sys

import pytest

import distmfcc
from distmfcc import Job, JobError, StoreError
from distmfcc.store import disk_lock
from distmfcc.store.contents import current_index, stored_shards
from tests.support import (
    assert_holds,
    encode,
    flip_a_bit,
    interrupt,
    put,
    run_cli,
    run_job,
    snapshot,
    speech,
    write_corpus,
)


@pytest.fixture
def other(tmp_path):
    return put(tmp_path / "other/z.wav", encode(speech(999))).parent


def assert_refused(message, input, output, **options):
    before = snapshot(output)
    with pytest.raises(JobError, match=message):
        run_job(input, output, **options)
    assert snapshot(output) == before


@pytest.mark.parametrize("make", [run_job, interrupt])
def test_other_options_and_other_inputs_are_refused(audio, other, output, make):
    write_corpus(audio, 3)
    make(audio, output)
    changed = {"features": {"mel": {"bands": 26}}, "audio": {"sample_rate": 8000}}
    message = r"mel\.bands=40, audio\.sample_rate=16000, but .*=26, audio\.sample_rate=8000"
    assert_refused(message, audio, output, flags=["append"], **changed)
    message = r"(?s)preset mfcc-12, but .* preset whisper\..*  features\.mel\.bands: 80, not 40"
    assert_refused(message, audio, output, features="whisper")
    for input in (other, [audio, other], shutil.copytree(audio, audio.with_name("copy"))):
        assert_refused(f"store of {audio}|features of {audio}, but this job reads", input, output)


@pytest.mark.parametrize("make", [run_job, interrupt])
def test_an_input_may_move_or_be_reached_another_way(tmp_path, audio, other, output, make):
    corpus = write_corpus(audio, 3)
    make(audio, output)
    (tmp_path / "link").symlink_to(audio)
    make(tmp_path / "link", output)
    audio.rename(tmp_path / "moved")
    audio.mkdir()  # as a mount point stays
    assert_refused("but this job reads", other, output)
    report, store = run_job(tmp_path / "moved", output)
    assert (report.hours_computed, store.sources[0]) == (0, str(tmp_path / "moved" / store.ids[0]))
    assert_holds(store, corpus)


def test_each_appended_input_looks_after_its_own_clips(tmp_path, audio, output):
    corpus = write_corpus(audio, 3)
    put(audio / "bad.wav", b"")
    run_job(audio, output)
    put(tmp_path / "long.wav", encode(speech(32_000)))
    table = put(tmp_path / "t.csv", b"id,path,start,end,text\nu,long.wav,0,1,hi\n")
    job = Job(input=table, output=output)
    assert "--append" in distmfcc.plan_job(job).refusals[0]
    assert distmfcc.plan_job(job, append=True).refusals == []
    done = run_cli("submit", "--input", table, "--output", output, "--append", "--device", "cpu")
    assert done.returncode == 0, done.stderr

    put(audio / "zz.wav", encode(speech(999)))
    for input in (audio, table):
        report, store = run_job(input, output, flags=["prune"])
        assert (report.changes.gone, list(store.failures)) == ([], ["bad.wav"])
        assert_holds(store, corpus | {"zz.wav": speech(999), "u": speech(16_000)})
        assert store.columns["text"] == ["", "", "", "", "hi"]
    assert report.device is None
    assert distmfcc.verify(output, sample=5).ok


def test_a_longer_list_of_inputs_takes_over_the_clips_that_it_shares(audio, other, output):
    corpus = write_corpus(audio, 3)
    run_job(audio, output)
    report, store = run_job([audio, other], output, flags=["append"])
    assert report.decoded_on.total() == 1
    assert_holds(store, corpus | {"z.wav": speech(999)})
    (audio / store.ids[0]).unlink()
    assert run_job([other, audio], output)[0].changes.gone == store.ids[:1]


@pytest.mark.parametrize("first_is_deleted", [False, True])
def test_a_clip_that_two_inputs_share_stays_the_firsts(tmp_path, output, first_is_deleted):
    for name in "abc":
        put(tmp_path / f"{name}.wav", encode(speech(999)))
    first = put(tmp_path / "1.csv", b"path,text\na.wav,A\nb.wav,B\n")
    run_job(first, output)
    if first_is_deleted:
        first.unlink()
    for rows in (b"path\nc.wav\na.wav\n", b"path\nc.wav\n"):
        _, store = run_job(put(tmp_path / "2.csv", rows), output, flags=["append", "prune"])
        assert (store.ids, store.columns["text"]) == (["a.wav", "b.wav", "c.wav"], ["A", "B", ""])
    shutil.rmtree(current_index(output) / "source_input")
    assert_refused("source_input.* is damaged", tmp_path / "2.csv", output, flags=["prune"])
    assert not distmfcc.verify(output).ok


def test_after_a_repair_of_the_index_each_input_gets_its_text_back(tmp_path, output):
    tables = [put(tmp_path / f"{n}.csv", f"id,path,text\n{n},a.wav,{n}".encode()) for n in "xy"]
    put(tmp_path / "a.wav", encode(speech(999)))
    for table in tables:
        run_job(table, output, flags=["append"])
    flip_a_bit(output / "index-2/text/c/0", 2)
    assert "run their jobs too" in str(run_job(tables[0], output, flags=["repair"])[0])
    assert run_job(tables[1], output)[1].columns["text"] == ["x", "y"]


@pytest.mark.parametrize("content", [encode(speech(999, 50_000)), b""], ids=["stored", "failed"])
def test_an_appended_clip_never_replaces_another(audio, other, output, content):
    """Not even one of the same size and time, whose source has gone."""
    write_corpus(audio, 1)
    time = (other / "z.wav").stat().st_mtime_ns
    os.utime(put(audio / "z.wav", content), ns=(time, time))
    run_job(audio, output)
    (audio / "z.wav").unlink()
    message = rf"1 id of this input would replace .* 'z\.wav', which came from {audio}/z\.wav"
    assert_refused(message, other, output, flags=["append"])


def test_an_appended_id_cannot_be_another_clips_speed(tmp_path, other, output):
    options = {"audio": {"speeds": [1, 0.9]}}
    run_job(other, output, **options)
    table = put(tmp_path / "t.csv", b"id,path\nz.wav_sp0.9,other/z.wav\n")
    assert_refused("would have the id of z.wav_sp0.9", table, output, flags=["append"], **options)


def test_overwriting_deletes_only_the_store_and_shows_old_readers_nothing_new(audio, other, output):
    write_corpus(audio, 3)
    _, old = run_job(audio, output)
    old[0]
    put(output / "notes.txt", b"mine")
    options = {"features": "kaldi-fbank", "flags": ["overwrite"]}
    interrupt(other, output, **options)
    report, store = run_job(other, output, **options)
    assert (report.hours_computed, store.ids, store.dims) == (0, ["z.wav"], 23)
    assert sorted(os.listdir(output)) == ["features", "index-2", "notes.txt", "zarr.json"]
    assert len(list(stored_shards(output))) == 1
    for read in (lambda: old[0], lambda: old.ids):
        with pytest.raises(StoreError):
            read()
    assert run_job(other, output, **options)[0].hours_computed > 0


def test_overwriting_spares_what_is_no_store_or_holds_the_input(tmp_path, audio, other, output):
    write_corpus(audio, 1)
    assert_refused("not a distmfcc store", audio, other, flags=["overwrite"])
    run_job(audio, output)
    assert_refused("Give one", audio, output, flags=["overwrite", "append"])
    inside = shutil.copytree(other, output / "work")
    (tmp_path / "link").symlink_to(inside)
    table = put(tmp_path / "t.csv", b"path\nlink/z.wav\n")
    for input in (inside, tmp_path / "link", table, f"{output}/w*/*.wav"):
        assert_refused("which holds the input", input, output, flags=["overwrite"])


def test_a_job_on_another_host_keeps_others_out_until_it_dies(audio, output, monkeypatch):
    """Only its lock on the file would be seen from here."""
    corpus = write_corpus(audio, 2)
    run_job(audio, output)
    code = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'a'), 2); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", code, output / "lock"], **pipes) as rival:
        rival.stdout.readline()
        with monkeypatch.context() as patch:
            patch.setattr(disk_lock, "PATIENCE_SECONDS", 0)
            for flags in ([], ["overwrite"]):
                assert_refused("another job is writing", audio, output, flags=flags)
            with pytest.raises(JobError, match="another job is writing"):
                distmfcc.tidy(output)
        rival.kill()
    assert_holds(run_job(audio, output)[1], corpus)
    assert not (output / "lock").exists()
