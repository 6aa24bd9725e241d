"""Well-known corpora, given as a new user would give them."""

import re
import shlex

import pytest
from typer.testing import CliRunner

import distmfcc
from distmfcc import Job, JobError, plan_job
from distmfcc.cli import app
from distmfcc.sources import search
from distmfcc.sources.entries import ReadOptions
from distmfcc.sources.listing import list_clips
from tests.support import assert_same_bits, encode, put, run_job, speech

FLAC = encode(speech(2000), "FLAC")
WITH_30_BANDS = {"preset": "lhotse-fbank", "mel": {"bands": 30}}


@pytest.fixture
def librispeech(tmp_path):
    root = tmp_path / "LibriSpeech"
    for name in ("103-1240-0000", "103-1240-0001", "103-1240-0002", "19-198-0000", "19-227-0000"):
        speaker, chapter, _ = name.split("-")
        put(root / f"train/{speaker}/{chapter}/{name}.flac", FLAC)
    put(root / "SPEAKERS.TXT", b";ID |SEX\n19 | F\n")
    lines = "\ufeff103-1240-0002 CAFÉ  AU LAIT\r\n\r\n103-1240-0000\tDIDN'T\r\n103-1240-0009 NO\r\n"
    put(root / "train/103/1240/103-1240.trans.txt", lines.encode())
    put(root / "train/19/227/19-227.trans.txt", b"19-227-0000 LAST")
    return root


TEXTS = ["DIDN'T", "", "CAFÉ  AU LAIT", "", "LAST"]
SPEAKERS = ["103", "103", "103", "", "19"]


def labels_of(location, format="auto"):
    columns = list_clips([str(location)], format, ReadOptions(), "out").clips.columns
    return {name: [each.decode() for each in values] for name, values in columns.items()}


@pytest.mark.parametrize("below", ["", "train", "tr*", "**/*.flac"])
@pytest.mark.parametrize("at_a_time", [1, 4096])
def test_librispeech_has_its_labels(librispeech, monkeypatch, below, at_a_time):
    monkeypatch.setattr(search, "_ENTRIES_AT_A_TIME", at_a_time)
    assert labels_of(librispeech / below) == {"speaker": SPEAKERS, "text": TEXTS}


def test_chapters_in_one_folder(librispeech, tmp_path):
    for file in librispeech.glob("train/*/*/*"):
        put(tmp_path / "flat" / file.name, file.read_bytes())
    put(tmp_path / "flat/0.flac", FLAC)
    assert labels_of(tmp_path / "flat") == {"speaker": ["", *SPEAKERS], "text": ["", *TEXTS]}
    assert labels_of(tmp_path / "flat/19-227-0000.flac") == {"speaker": ["19"], "text": ["LAST"]}


def test_two_texts_for_a_clip_are_refused(librispeech):
    put(librispeech / "train/19/227/19-227.trans.txt", b"19-227-0000 A\n19-227-0000 B\n")
    with pytest.raises(JobError, match=r"19-227.trans.txt, line 2: '19-227-0000' has another"):
        labels_of(librispeech)
    assert labels_of(librispeech, "folder") == {}


def test_a_store_gains_and_follows_transcripts_and_keeps_its_features(librispeech, output):
    _, plain = run_job(librispeech, output, format="folder")
    assert (plain.speakers, dict(plain.columns)) == (None, {})
    with pytest.raises(KeyError, match=r"no column 'text'. It gave: none. Text comes from"):
        plain.columns["text"]
    report, store = run_job(librispeech, output)
    assert (store.ids, store.speakers, store.columns["text"]) == (plain.ids, SPEAKERS, TEXTS)
    assert (report.hours_computed, report.passed_over) == (0, {".txt": 1})
    assert str(report).startswith("Updated: text")
    assert "Stored with an empty text: 2" in str(report)
    assert_same_bits(store[4], plain[4])
    put(librispeech / "train/19/227/19-227.trans.txt", b"19-227-0000 LOST")
    assert run_job(librispeech, output)[1].columns["text"][4] == "LOST"
    assert str(run_job(librispeech, output)[0]).startswith("Nothing to do")


@pytest.mark.parametrize("below", ["", "en", "en/clips"])
def test_common_voices_folder_points_to_its_table(tmp_path, output, below):
    put(tmp_path / "cv/en/clips/a.flac", FLAC)
    table = put(tmp_path / "cv/en/train.tsv", b"client_id\tpath\tsentence\nc\ta.flac\tHi\n")
    folder = tmp_path / "cv" / below
    assert f"such as {table}" in str(plan_job(Job(input=folder, output=output)))
    assert f"such as {table}" in str(run_job(folder, output)[0])
    for job in ({"input": folder, "format": "folder"}, {"input": table}):
        assert "such as" not in str(plan_job(Job(output=tmp_path / "other", **job)))


def test_the_folder_above_kaldis_points_to_it(tmp_path, output):
    script = put(tmp_path / "data/train/wav.scp", b"a cat a.wav |\n")
    with pytest.raises(JobError, match=f"has no audio.* such as {script}"):
        plan_job(Job(input=tmp_path / "data", output=output))
    preview = plan_job(Job(input=script, output=output, allow_commands=True))
    assert "0 of 1 read; 1 command not run" in str(preview)


def command(line):
    return CliRunner().invoke(app, shlex.split(line))


def test_any_option_can_be_set_without_a_job_file(librispeech, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "job.yaml", b"input: LibriSpeech\nfeatures: {preset: whisper, cmvn: mean}")
    settings = "--set ids=stem --set features.mel.bands=30 --set 'audio.speeds=[1, 1.1]' "
    settings += "--set 'speaker_pattern=[0-9]-[0-9]' --preset lhotse-fbank --device cpu"
    for output, start in {"a": "-i LibriSpeech", "b": "job.yaml"}.items():
        assert command(f"submit {start} -o {output} {settings}").exit_code == 0
        store = distmfcc.open(output)
        assert (store.ids[1], store.speakers[0]) == ("103-1240-0000_sp1.1", "3-1")
        assert_same_bits(
            store[0], distmfcc.extract(speech(2000), 16_000, WITH_30_BANDS, device="cpu")
        )


def test_a_plan_needs_no_output(librispeech):
    done = command(f"plan -i {librispeech}")
    assert done.exit_code == 0
    assert re.search(r"Columns:  speaker, text\nStore:    about [\d.]+ kB\n", done.output)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("submit data out.zarr", "Give each input its own --input and the store --output"),
        ("submit data/wav.scp -o out", "is an input, not a job file"),
        ("plan -i data", "With no job file, that is --set allow_commands=true"),
        ("plan -i datta", "Did you mean 'data'?"),
        ("plan -i $CORPUS/train", "Variables are not expanded"),
        ("plan -i data --set ids", "write an option, = and its value"),
        ("plan -i data --set audio.speeds=[[1]", "--set audio.speeds: write a list as"),
        ("plan -i data --set cluster.worker=2", "Did you mean workers?"),
    ],
)
def test_slips_on_the_command_line(tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "data/wav.scp", b"a sox a.wav -t wav - |\n")
    done = command(line)
    assert done.exit_code == 2
    assert message in done.output
