"""Text manifests give the clips that their tools mean, or an error that names the line."""

import csv
import gzip
import io
import json
import random
import tarfile
from pathlib import Path

import numpy as np
import pytest

import distmfcc
from distmfcc.basics.packed import Packed
from distmfcc.errors import JobError
from distmfcc.sources.entries import Access, Entries, ReadOptions
from distmfcc.sources.manifests import joins, kaldi, kind_of, lhotse, nemo, paths, table, text
from distmfcc.sources.segments import JOBS_CHANNEL, Rounding, new_segments
from tests.support import RATE, assert_holds, assert_same_bits, encode, put, run_job, speech

SIGNED = "https://me:hunter2@example.test/a.wav?X-Amz-Signature=hunter2"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


@pytest.fixture(params=[None, 7], ids=["one block", "a block a line"])
def any_blocks(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(text, "BLOCK_CHARACTERS", request.param)


def write(path, content):
    if not isinstance(content, str):
        content = "".join(json.dumps(record) + "\n" for record in content)
    data = content.encode(errors="surrogateescape")
    return put(path, gzip.compress(data) if path.suffix == ".gz" else data)


def clips_of(parts):
    """A dict for each clip, without what is as usual."""
    clips, usual = [], {"start": 0, "extent": -1, "channel": JOBS_CHANNEL}
    for part in parts:
        segments = new_segments(len(part)) if part.segments is None else part.segments
        for row in range(len(part)):
            clip = {name: each[row].decode() for name, each in part.columns.items() if each[row]}
            clip |= {"id": part.ids[row].decode(), "path": part.paths[row].decode()}
            clip |= {key: segments[key][row] for key in usual if segments[key][row] != usual[key]}
            if "extent" in clip:
                clip["rounding"] = segments["rounding"][row]
            if part.access is not None and part.access[row]:
                clip["access"] = part.access[row]
            if part.offsets is not None and part.offsets[row] >= 0:
                clip["member"] = part.offsets[row], part.sizes[row], part.mtimes_ns[row]
            clips.append(clip | {"line": part.lines[row]})
    return clips


def read(*files, kind=None, **options):
    locations, options = list(map(str, files)), ReadOptions(**options)
    kind = kind or kind_of(locations[0])
    if kind == "lhotse":
        return clips_of(lhotse.read(locations, options))
    reader = {"kaldi": kaldi, "nemo": nemo, "csv": table, "list": paths}[kind]
    return clips_of(reader.read(*locations, options))


def pick(clips, *names):
    return [tuple(map(clip.get, names)) if names[1:] else clip.get(names[0]) for clip in clips]


def refusal(*files, **options):
    with pytest.raises(JobError) as caught:
        read(*files, **options)
    assert str(caught.value).startswith("input: ")
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


def data_directory(folder, script, **files):
    for name, content in {"wav.scp": script, **files}.items():
        write(folder / name, content)
    return folder


def recording(name, source="/a.wav", type="file", channels=(0,), **more):
    sources = [{"type": type, "channels": channels, "source": source}]
    return {"id": name, "sources": sources, "sampling_rate": 16000, "duration": 2.0} | more


def supervision(name, of="r", **more):
    return {"id": name, "recording_id": of, "start": 0.5, "duration": 1.0, "channel": 0} | more


def cut(name, **more):
    fields = {"start": 0.25, "duration": 1.0, "channel": 0, "recording": recording("r")}
    return {"id": name, "supervisions": [], "type": "MonoCut"} | fields | more


# Kaldi


def test_kaldi_segments_with_their_columns(tmp_path, any_blocks):
    folder = data_directory(
        tmp_path,
        "r2 /b c.wav\nr1\t/é.flac\nunused /u.wav\n",
        segments="u1 r1 0.5 1.25\nu2 r2 1 -1 1\n\nu3  r1\t2 3\n",
        utt2spk="u1 ann\nu3 ann\nu2 bo\n",
        spk2gender="ann f\nbo m\nnobody f\n",
        utt2lang="u2 fr\n",
        **{"text.gz": "u1 two  words\nu2\nu3 x\n"},
    )
    clips = read(folder)
    assert pick(clips, "id", "path", "recording", "start", "extent", "channel", "line") == [
        ("u1", "/é.flac", "r1", 0.5, 1.25, None, 1),
        ("u2", "/b c.wav", "r2", 1, None, 1, 2),
        ("u3", "/é.flac", "r1", 2, 3, None, 4),
    ]
    assert pick(clips, "speaker", "gender", "language", "text") == [
        ("ann", "f", None, "two  words"),
        ("bo", "m", "fr", None),
        ("ann", "f", None, "x"),
    ]
    assert clips[0]["rounding"] == Rounding.KALDI
    assert read(folder / "wav.scp") == clips


def test_whole_files_have_no_segments(tmp_path):
    [part] = kaldi.read(str(data_directory(tmp_path, "a /a.wav\n", text="")), ReadOptions())
    assert (part.segments, part.sizes, list(part.ids)) == (None, None, [b"a"])


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("flac -c -d -s /a.flac |", "/a.flac"),
        ("/usr/bin/flac -s -d -c /é.flac|", "/é.flac"),
        ("flac -dcs '/a b$.flac' |", "/a b$.flac"),
        ('flac --decode --stdout "/a b.flac"  |', "/a b.flac"),
    ],
)
def test_plain_flac_is_read_as_its_file(tmp_path, command, path):
    clips = read(data_directory(tmp_path, f"a {command}\n"))
    assert clips == [{"id": "a", "path": path, "line": 1}]


@pytest.mark.parametrize(
    "command",
    [
        f"curl {SIGNED}",
        "flac -c -d -s /a.flac | sox - -t wav - speed 0.9",
        "flac -c -d -s --skip=100 /a.flac",
        "flac -c -s /a.flac",
        "flac -d -s /a.flac",
        "flac -c -d -s -",
        "flac -c -d -s /a.flac /b.flac",
        "flac -c -d -s $HOME/a.flac",
        'flac -c -d -s "$HOME/a.flac"',
        "flac -c -d -s /a*.flac",
        "flac -c -d -s /a.flac;true",
        "true;/bin/flac -c -d -s /a.flac",
    ],
)
def test_other_commands_need_leave(tmp_path, command):
    folder = data_directory(tmp_path, f"a /a.wav\nb {command} |\n")
    message = refusal(folder)
    assert "wav.scp, line 2:" in message
    assert "allow_commands: true" in message
    assert pick(read(folder, allow_commands=True), "path", "access") == [
        ("/a.wav", None),
        (command, Access.COMMAND),
    ]


def test_members_of_a_kaldi_archive(tmp_path, any_blocks):
    one, two = encode(speech(100)), encode(speech(250))
    archive = put(tmp_path / "wav.ark", b"a " + one + b"b " + two)
    script = f"c /c.wav\nb wav.ark:{len(one) + 4}\na {archive}:2\n"
    mtime = archive.stat().st_mtime_ns
    members = [None, (len(one) + 4, len(two), mtime), (2, len(one), mtime)]
    assert pick(read(data_directory(tmp_path, script)), "member") == members
    write(tmp_path / "segments", "1 c 0 1\n2 b 0 1\n3 a 0 1\n")
    assert pick(read(tmp_path), "member") == members
    assert pick(read(tmp_path), "path")[1:] == [str(archive)] * 2
    message = refusal(data_directory(tmp_path, "a wav.ark:3\n"))
    assert "line 1: " in message
    assert "no WAV file at byte 3" in message


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("wav.scp", "a /a.wav\nb\n", "one word"),
        ("wav.scp", "a /a.wav\na /b.wav\n", "'a' is on line 1 too"),
        ("wav.scp", "a /a.wav\nb |\n", "names no audio"),
        ("wav.scp", "a /a.wav\nb /gone.ark:12\n", "/gone.ark is not a file"),
        ("wav.scp", "a /a.wav\nb ftp://me:hunter2@host/b.wav\n", "'ftp://' cannot be read"),
        ("segments", "u a 0 1\nv a 0\n", "4 or 5 words"),
        ("segments", "u a 0 1\nv z 0 1\n", "'z' is not in"),
        ("segments", "u a 0 1\nv a 0,5 1\n", "'0,5' is not a number"),
        ("segments", "u a 0 1\nv a nan 1\n", "'nan' is not a number"),
        ("segments", "u a 0 1\nv a 2 1\n", "before the start"),
        ("segments", "u a 0 1\nv a -1 1\n", "the start is -1"),
        ("segments", "u a 0 1\nv a 0 1e999\n", "the end is inf"),
        ("segments", "u a 0 1\nv a 0 1 A\n", "Count channels from 0"),
        ("segments", "u a 0 1\nv a 0 1 70000\n", "no channel 70000"),
        ("text", "u x\nz y\n", "'z' has no audio"),
        ("text", "v x\nz y\n", "'z' has no audio"),
        ("text", "v x\nv y\n", "'v' is on line 1 too"),
        ("text", "u x\nu y\n", "'u' "),
        ("text", "u x\nv caf\udce9\n", "not UTF-8"),
        ("utt2spk", "u x\nv\n", "one word"),
    ],
)
def test_broken_kaldi_lines(tmp_path, any_blocks, name, content, expected):
    data_directory(tmp_path, "a /a.wav\nb /b.wav\n", segments="u a 0 1\nv b 0 1\n")
    message = refusal(write(tmp_path / name, content).parent)
    assert f"{tmp_path / name}, line 2: " in message
    assert expected in message


def test_keys_with_equal_hashes_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(joins, "hash", len, raising=False)
    folder = data_directory(tmp_path, "a /a\nb /b\nc /c\n", segments="1 c 0 1\n2 a 0 1\n3 b 0 1\n")
    assert pick(read(folder), "path") == ["/c", "/a", "/b"]
    assert "'d' is not in" in refusal(write(folder / "segments", "1 d 0 1\n").parent)


# Relative paths


@pytest.mark.parametrize(
    ("name", "line", "folders"),
    [
        ("wav.scp", "a a.wav", ["cwd", "egs/data/train", "egs"]),
        ("m.json", '{"audio_filepath": "./a.wav"}', ["egs/data/train", "cwd"]),
        ("m.jsonl", json.dumps(recording("a", "a.wav")), ["cwd", "egs/data/train"]),
        ("m.csv", "path\na.wav", ["egs/data/train"]),
        ("m.txt", "a.wav", ["egs/data/train"]),
    ],
)
def test_where_relative_paths_start(tmp_path, name, line, folders):
    manifest, usual = write(tmp_path / "egs/data/train" / name, line), tmp_path / folders[0]
    assert pick(read(manifest), "path") == [str(usual / "a.wav")]
    for folder in folders:
        file = put(tmp_path / folder / "a.wav", b"")
        assert pick(read(manifest), "path") == [str(file)]
        put(usual / "a.wav", b"")
        assert pick(read(manifest), "path") == [str(usual / "a.wav")]
        assert pick(read(manifest, audio_root="/else/"), "path") == ["/else/a.wav"]
        file.unlink()
        (usual / "a.wav").unlink(missing_ok=True)


@pytest.mark.parametrize("files", [["egs/a.wav", "egs/data/a.wav"], ["cwd/a.wav", "egs/b.wav"]])
def test_a_choice_of_folders_is_refused(tmp_path, files):
    for file in files:
        put(tmp_path / file, b"")
    assert "`audio_root`" in refusal(data_directory(tmp_path / "egs/data", "a a.wav\nb b.wav\n"))


@pytest.mark.parametrize(
    ("root", "expected"),
    [("s3://b/x/y", "s3://b/x/a é#.wav"), ("https://h/x/y/", "https://h/x/a%20%C3%A9%23.wav")],
)
def test_paths_below_a_url(tmp_path, root, expected):
    clips = read(write(tmp_path / "m.txt", "../a é#.wav\n"), audio_root=root)
    assert pick(clips, "path", "access") == [(expected, Access.REMOTE)]


# Lists


def test_a_list(tmp_path, any_blocks):
    lines = f'# mine\n#1.wav\n"/b c.x.wav"\n\nfile:///d%20e.wav\ngs://b/f.wav\n~/g.wav\n{SIGNED}'
    manifest = write(tmp_path / "m.txt.gz", lines)
    assert pick(read(manifest), "id", "path", "access", "line") == [
        ("#1.wav", f"{tmp_path}/#1.wav", None, 2),
        ("/b c.x.wav", "/b c.x.wav", None, 3),
        ("file:///d%20e.wav", "/d e.wav", None, 5),
        ("gs://b/f.wav", "gs://b/f.wav", Access.REMOTE, 6),
        ("~/g.wav", str(Path.home() / "g.wav"), None, 7),
        ("https://example.test/a.wav", SIGNED, Access.REMOTE, 8),
    ]
    assert pick(read(manifest, ids="stem"), "id") == ["#1", "b c.x", "d%20e", "f", "g", "a"]


def test_a_folder_whose_name_is_not_utf_8(tmp_path):
    folder = data_directory(tmp_path / "caf\udce9", "a é.wav\n", segments="u a 0 1\n")
    file = put(folder / "é.wav", b"")
    [part] = kaldi.read(str(folder), ReadOptions())
    assert list(part.paths) == [bytes(file)]


@pytest.mark.parametrize("command", [f"curl {SIGNED} |", f"pipe:curl {SIGNED}"])
def test_only_kaldi_and_lhotse_have_commands(tmp_path, command):
    manifest = write(tmp_path / "m.txt", f"a.wav\n{command}\n")
    assert "line 2: its path is a shell command" in refusal(manifest, allow_commands=True)


def test_files_that_are_not_text(tmp_path, monkeypatch):
    assert "line 1: this is not UTF-8" in refusal(put(tmp_path / "m.txt", "a".encode("utf-16")))
    cut_short = put(tmp_path / "m.txt.gz", gzip.compress(b"a.wav\n" * 100)[:-9])
    assert "cannot be read to its end" in refusal(cut_short)
    monkeypatch.setattr(text, "LONGEST_LINE", 1000)
    assert "line 2: it has over" in refusal(write(tmp_path / "m.txt", "a\n" + "b" * 20_000))


# NeMo


def test_nemo(tmp_path, any_blocks):
    records = [
        {"audio_filepath": "/a.wav", "duration": 1.5, "text": "é", "speaker": 7, "x": [1, "b"]},
        {"audio_filepath": "/a.wav", "duration": 1, "offset": 2.25, "x": 1.5, "text": np.nan},
        {"_skipme": "too noisy"},
        {"audio_filename": "/b.wav", "duration": 0, "offset": "1", "x": True, "_skipme": 0},
        {"audio_filepath": "/c.wav", "id": 12, "normalized_text": "n", "x": "2020-01-01"},
    ]
    manifest = write(tmp_path / "m.json", records)
    clips = read(manifest)
    assert pick(clips, "id", "path", "start", "extent", "text", "speaker", "x", "line") == [
        ("/a.wav", "/a.wav", None, 1.5, "é", "7", '[1,"b"]', 1),
        ("/a.wav_2250-3250", "/a.wav", 2.25, 1, None, None, "1.5", 2),
        ("/b.wav_1000-end", "/b.wav", 1, None, None, None, "true", 4),
        ("12", "/c.wav", None, None, "n", None, "2020-01-01", 5),
    ]
    assert clips[0]["rounding"] == Rounding.NEMO
    assert pick(read(manifest, ids="stem"), "id") == ["a", "a_2250-3250", "b_1000-end", "12"]
    mapped = read(manifest, columns={"text": "x"})
    assert pick(mapped, "text", "original_text")[0] == ('[1,"b"]', "é")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"audio_filepath": "' + SIGNED, "not valid JSON"),
        ('{"audio_filepath": "a"} {"audio_filepath": "b"}', "not valid JSON"),
        ("[1]", "Expected `object`"),
        ('{"duration": 1}', "no audio_filepath"),
        ('{"audio_filepath": "a\\u0000"}', "zero byte"),
        ('{"audio_filepath": "a\\ud800"}', "surrogate"),
        ('{"audio_filepath": "a", "duration": "long"}', "'long' is not a number"),
        ('{"audio_filepath": "a", "offset": -2.0}', "is -2"),
        ('{"audio_filepath": "a", "offset": Infinity}', "'Infinity' is not a number"),
        pytest.param('{"x": ' + "[" * 5000 + "]" * 5000 + "}", "too deeply", id="deep"),
        pytest.param(json.dumps(dict.fromkeys(range(300))), "over 256", id="wide"),
    ],
)
def test_broken_nemo_lines(tmp_path, any_blocks, line, expected):
    message = refusal(write(tmp_path / "m.jsonl", f'{{"audio_filepath": "a"}}\n\n{line}\n'))
    assert "m.jsonl, line 3: " in message
    assert expected in message


def read_tarred(tmp_path, *names_and_shards):
    members = []
    for shard, names in enumerate([["a.wav", "b.flac"], ["c-sub1.wav", "a.wav"]]):
        numbers = dict.fromkeys(["offsets", "sizes", "mtimes_ns"], np.array([512, 1024]))
        tars = Packed.of([f"/v2/audio_{shard}.tar"] * 2)
        members.append(Entries("tar", Packed.of(names), tars, **numbers))
    records = [{"audio_filepath": name, "shard_id": shard} for name, shard in names_and_shards]
    manifest = str(write(tmp_path / "m.json", records))
    return clips_of(nemo.read_tarred([manifest], members, ReadOptions()))


def test_tarred_nemo(tmp_path, any_blocks):
    rows = [("a.wav", 1), ("b.wav", 0), ("a-sub1.wav", 0), ("c-sub1.wav", None)]
    assert [(c["id"], c["path"], c["member"][0]) for c in read_tarred(tmp_path, *rows)] == [
        ("a.wav", "/v2/audio_1.tar", 1024),
        ("b.wav", "/v2/audio_0.tar", 1024),
        ("a-sub1.wav", "/v2/audio_0.tar", 512),
        ("c-sub1.wav", "/v2/audio_1.tar", 512),
    ]
    with pytest.raises(JobError, match=r"line 2: 'z.wav' is not in shard '5'"):
        read_tarred(tmp_path, ("a.wav", 0), ("z.wav", 5))
    with pytest.raises(JobError, match="line 1: the shards hold several files"):
        read_tarred(tmp_path, ("a.wav", None))


# Tables

CLEAN = 'path,start,end,speaker,text\né a.wav,0.5,1.25,ann,"Oh, ""yes"""\nb.wav,,,bo,no\n'
SEMICOLONS = 'path;start;end;speaker;text\né a.wav;0,5;1,250;ann;Oh, "yes"\nb.wav;;;bo;no\n'
TABLES = {
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n \n,,,,\n"),
    "header case": CLEAN.replace("path,start,end", " Path , START,End"),
    "title": "Path, speaker and text of my corpus,,,\n\n" + CLEAN,
    "spaces": CLEAN.replace(",0.5,1.25,ann,", " , 0.5 , 1.25 , ann , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "quoted decimal commas": CLEAN.replace("0.5,1.25", '"0,5","1,250"'),
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "duration": CLEAN.replace("end", "duration").replace("1.25", "0.75"),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(tmp_path, any_blocks, name):
    clips = read(write(tmp_path / "m.txt", TABLES[name]))
    assert pick(clips, "id", "path", "start", "extent", "speaker", "text") == [
        ("é a.wav_500-1250", f"{tmp_path}/é a.wav", 0.5, 1.25, "ann", 'Oh, "yes"'),
        ("b.wav", f"{tmp_path}/b.wav", None, None, "bo", "no"),
    ]
    assert clips[1].keys() == {"id", "path", "speaker", "text", "line"}


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("size", [5, 60, 10_000])
def test_quoted_cells_and_their_lines(tmp_path, monkeypatch, separator, size):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", size)
    chance, file, expected = random.Random(size), io.StringIO(), []
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(["path", "text", "more"])
    for number in range(60):
        words = "".join(chance.choices('ab é",;\n', k=chance.randrange(8)))
        expected.append((f"{number}.wav", words.strip() or None, file.getvalue().count("\n") + 1))
        writer.writerow([f"{number}.wav", words, "x"])
    assert pick(read(write(tmp_path / "m.csv", file.getvalue())), "id", "text", "line") == expected


def test_a_stray_quote_in_tsv_swallows_no_clip(tmp_path, any_blocks):
    texts = ['"Open', 'shut"', '"Hi," she said', '"last']
    lines = "".join(f"{number}.wav\t{words}\n" for number, words in enumerate(texts))
    assert pick(read(write(tmp_path / "m.tsv", "path\ttext\n" + lines)), "text") == texts


def test_common_voice(tmp_path, any_blocks):
    lines = 'client_id\tpath\tsentence\tage\nc1\tcv_1.mp3\t"Well"\t\nc2\tcv_2.mp3\t"No\tteens\n'
    assert pick(
        read(write(tmp_path / "dev.tsv", lines)), "id", "path", "speaker", "text", "age"
    ) == [
        ("cv_1", f"{tmp_path}/clips/cv_1.mp3", "c1", '"Well"', None),
        ("cv_2", f"{tmp_path}/clips/cv_2.mp3", "c2", '"No', "teens"),
    ]


def test_common_voice_saved_again_with_quotes(tmp_path):
    lines = '"client_id"\t"path"\t"sentence"\n"c1"\t"cv_1.mp3"\t"""Well"\n'
    assert pick(read(write(tmp_path / "dev.tsv", lines)), "id", "text") == [("cv_1", '"Well')]


@pytest.mark.parametrize("start", ["1200,5", "1,200.5", "1.200,5", "1\xa0200,5", "1.2005e3"])
def test_spellings_of_a_time(tmp_path, start):
    assert pick(read(write(tmp_path / "m.csv", f"path;start\na;{start}\n")), "start") == [1200.5]


def test_mapped_and_other_columns(tmp_path):
    lines = ",File Name,Side,text,Clean,duration,zip\n0,/a.wav,1,Raw,ok,3120,007\n"
    columns = {"path": "file name", "channel": "SIDE", "text": "Clean"}
    [clip] = read(write(tmp_path / "m.csv", lines), columns=columns)
    assert clip == {"id": "/a.wav_ch1", "path": "/a.wav", "channel": 1, "line": 2} | {
        "column_1": "0",
        "text": "ok",
        "original_text": "Raw",
        "duration": "3120",
        "zip": "007",
    }
    message = refusal(tmp_path / "m.csv", columns=columns | {"id": "key"})
    assert "no column 'key'" in message


@pytest.mark.parametrize(
    ("content", "line", "expected"),
    [
        ("file,words\na.wav,x\n", 1, "only file, words"),
        (f"{SIGNED},x\nb.wav,y\n", 1, "no column 'path'"),
        ("path,text,Text\na.wav,x,y\n", 1, "two columns are named 'text'"),
        ("id,path,start,stop\nu,a.wav,1,2\n", 1, 'columns: {end: "stop"}'),
        ('path,text\na.wav,"x\n\ny"\nb.wav,well, no\n', 5, "3 cells, and the header has 2"),
        ("path,start,end\na.wav,1,2\nb.wav,1\n", 3, "2 cells, and the header has 3"),
        ('path,text\na.wav,x\nb.wav,"open\nc.wav,y\n', 3, "quote is not closed"),
        ('path,text\na.wav,"open\nb.wav,"y"\n', 2, "quote is not closed"),
        ("path,text\na.wav,x\n,y\n", 3, "names no audio"),
        ("id,path\nu,a.wav\n,b.wav\n", 3, "the id is empty"),
        ("path,start,end\na.wav,0:01,0:02\n", 2, "'0:01' is not a number"),
        (f"path,start\na.wav,{SIGNED}\n", 2, "is not a number"),
        ("path\tstart\tend\na.wav\t1\t1,250\n", 2, "decimals or thousands"),
        ("path;start;end\na.wav;0,5;1.250\n", 2, "decimals or thousands"),
        ("path,start,duration\na.wav,5,-1\n", 2, "the duration is -1"),
        ("path,channel\na.wav,0.5\n", 2, "no channel 0.5"),
    ],
)
def test_broken_tables(tmp_path, any_blocks, content, line, expected):
    message = refusal(write(tmp_path / "m.csv", content), kind="csv")
    assert f"m.csv, line {line}: " in message
    assert expected in message


# Lhotse

CALL = recording("r")
CALL["sources"].append({"type": "url", "channels": [2, 1], "source": "s3://b/r.wav"})


def test_lhotse_supervisions(tmp_path, any_blocks):
    recordings = write(tmp_path / "x_recordings_dev.jsonl.gz", [recording("unused"), CALL])
    labels = {"text": "hi", "speaker": "ann", "custom": {"age": 30, "text": "Hi!"}}
    records = [supervision("b", channel=1, **labels), supervision("a", channel=[0])]
    supervisions = write(tmp_path / "x_supervisions_dev.jsonl.gz", records)
    clips = read(supervisions)
    assert pick(clips, "id", "path", "access", "channel", "start", "extent", "rounding") == [
        ("b", "s3://b/r.wav", Access.REMOTE, 1, 0.5, 1, Rounding.LHOTSE),
        ("a", "/a.wav", None, 0, 0.5, 1, Rounding.LHOTSE),
    ]
    names = ("recording", "text", "speaker", "age", "custom_text")
    assert pick(clips, *names)[0] == ("r", "hi", "ann", "30", "Hi!")
    assert read(recordings, supervisions) == clips
    renamed = recordings.rename(tmp_path / "audio.jsonl.gz")
    assert read(supervisions, renamed) == clips
    assert "Add the manifest of their recordings" in refusal(supervisions)


def test_sets_of_lhotse_files_keep_to_their_own_recordings(tmp_path):
    files = [write(tmp_path / "recordings_c.jsonl", [recording("r", "/c.wav")])]
    for name in "ab":
        files.append(write(tmp_path / f"recordings_{name}.jsonl", [recording("r", f"/{name}.wav")]))
        files.append(write(tmp_path / f"supervisions_{name}.jsonl", [supervision(name)]))
    assert pick(read(*files), "id", "path", "channel") == [
        ("r", "/c.wav", None),
        ("a", "/a.wav", 0),
        ("b", "/b.wav", 0),
    ]


def test_lhotse_cuts(tmp_path, any_blocks):
    turns = [supervision(name, text=name, speaker=name[0], language="en") for name in ("a1", "b2")]
    to_16k = [{"name": "Resample", "kwargs": {"target_sampling_rate": 16000}}]
    cuts = [
        cut("c1", channel=2, recording=CALL, supervisions=turns, custom={"snr": 1.5}),
        cut("c2", recording=recording("r", "flac -cds /a.flac", "command", transforms=to_16k)),
    ]
    clips = read(write(tmp_path / "m.jsonl", cuts))
    assert pick(clips, "id", "path", "channel", "start", "text", "speaker", "language", "snr") == [
        ("c1", "s3://b/r.wav", 0, 0.25, "a1 b2", "a b", "en", "1.5"),
        ("c2", "/a.flac", 0, 0.25, None, None, None, None),
    ]
    array = json.dumps(cuts, indent=2)
    second = array.split("\n").index("  {", 2) + 1
    in_array = read(write(tmp_path / "m.json.gz", array))
    assert in_array == [clips[0] | {"line": 2}, clips[1] | {"line": second}]


def with_transform(name, **kwargs):
    return cut("c", recording=recording("r", transforms=[{"name": name, "kwargs": kwargs}]))


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"id": "c", "tracks": [], "type": "MixedCut"}, "'MixedCut'"),
        ({"id": "c", "duration": 1, "type": "PaddingCut"}, "'PaddingCut'"),
        (cut("c", type="MultiCut", channel=[0, 1]), "MultiCut 'c' has 2 channels"),
        (cut("c", recording=None), "has no recording"),
        (cut("c", channel=3), "no channel 3"),
        (cut("c", duration=-1), "the duration is -1"),
        (cut("c", start=None), "lacks a start"),
        (cut("c", start="soon"), "$.start"),
        (cut(""), "the id is empty"),
        (cut("c", recording=recording("r", "hunter2", "memory")), "'memory'"),
        (cut("c", recording=recording("r", "", "shar")), "'shar'"),
        (cut("c", recording=recording("r", "cat hunter2", "command")), "allow_commands: true"),
        (with_transform("Speed", factor=1.1), "`audio.speeds`"),
        (with_transform("Volume", factor=2), "'Volume'"),
        (with_transform("Resample", target_sampling_rate=8000), "8000"),
    ],
)
def test_cuts_that_cannot_be_honoured(tmp_path, record, expected):
    message = refusal(write(tmp_path / "m.jsonl", [cut("fine"), record]))
    assert "m.jsonl, line 2: " in message
    assert expected in message


@pytest.mark.parametrize(
    ("recordings", "supervisions", "expected"),
    [
        ([CALL], [supervision("s", "z")], "supervisions.jsonl, line 1: the recording 'z "),
        ([CALL], [supervision("s", channel=5)], "(channel 5)' is not in"),
        ([CALL], [supervision("s", channel=[0, 1])], "supervision 's' has 2 channels"),
        (
            [CALL, CALL],
            [supervision("s")],
            "recordings.jsonl, line 2: 'r (channel 0)' is on line 1",
        ),
        ([with_transform("Tempo")["recording"]], [supervision("s")], "'Tempo'"),
        ([with_transform("Tempo")["recording"]], None, "'Tempo'"),
        ([CALL], None, "has 2 sources"),
    ],
)
def test_recordings_that_cannot_be_honoured(tmp_path, recordings, supervisions, expected):
    files = {"recordings.jsonl": recordings, "supervisions.jsonl": supervisions}
    assert expected in refusal(*(write(tmp_path / k, v) for k, v in files.items() if v))


# All formats

SAMPLES = {
    "kaldi": "u1 é a.wav\nu2 b.wav\n",
    "list": "é a.wav\nb.wav\n",
    "csv": "path,text\né a.wav,x\nb.wav,y\n",
    "nemo": '{"audio_filepath": "é a.wav", "duration": 0.5}\n{"audio_filepath": "b.wav"}\n',
    "lhotse": "".join(json.dumps(recording(p[0], p)) + "\n" for p in ("é a.wav", "b.wav")),
}


def untidy(content):
    return "\ufeff\r\n" + content.replace("\n", " \r\n\r\n")


@pytest.mark.parametrize("kind", SAMPLES)
def test_untidy_files_give_the_same_clips(tmp_path, any_blocks, kind):
    manifest = write(tmp_path / ("m.scp.gz" if kind == "kaldi" else "m.txt"), SAMPLES[kind])
    clean = read(manifest)
    assert kind_of(str(write(manifest, untidy(SAMPLES[kind])))) == kind
    assert len(clean) == 2
    assert read(manifest) == [clip | {"line": 2 * clip["line"]} for clip in clean]


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("m.csv", "a.wav\nb.wav\n", "list"),
        ("m.txt", "[live] a, b.wav\n{c}.wav\n", "list"),
        ("m.txt", "file;words\na.wav;x\n", "csv"),
        ("m.tsv", "file\na.wav\n", "csv"),
        ("m.txt", "Dear reader\nThis is a corpus\n", None),
        ("m.txt", "u1 /a.wav\nu2 /b.wav\n", None),
        ("m.json", '{"name": "corpus"}', None),
    ],
)
def test_kinds(tmp_path, name, content, kind):
    manifest = write(tmp_path / name, content)
    assert kind_of(str(manifest)) == kind if kind else "`format:`" in refusal(manifest)


@pytest.mark.parametrize("kind", SAMPLES)
def test_untidy_files_give_the_same_store(tmp_path, kind):
    for name, samples in {"é a.wav": 9000, "b.wav": 32_000}.items():
        put(tmp_path / name, encode(speech(samples)))
    content = SAMPLES[kind].replace('"duration": 2.0', '"duration": 0.5')
    messy = untidy(
        content.replace("path,text", "Path,TEXT").replace(",", ";" if kind == "csv" else ",")
    )
    suffix = {"kaldi": "scp", "list": "txt", "csv": "csv"}.get(kind, "jsonl")
    (_, clean), (_, other) = (
        run_job(write(tmp_path / f"{name}.{suffix}", lines), tmp_path / f"{name}.zarr")
        for name, lines in {"clean": content, "messy": messy}.items()
    )
    assert (len(clean), clean.failures, other.ids) == (2, {}, clean.ids)
    first = speech(8000 if kind in ("nemo", "lhotse") else 9000)
    assert_same_bits(clean[0], distmfcc.extract(first, RATE, device="cpu"))
    for one, same in zip(clean, other, strict=True):
        assert_same_bits(one, same)


def test_a_job_on_every_kind_of_kaldi_entry(tmp_path):
    corpus = {name: speech(3000 + 500 * n, start=9000 * n) for n, name in enumerate("abcd")}
    put(tmp_path / "a a.flac", encode(corpus["a"], "FLAC"))
    put(tmp_path / "wav.ark", b"b " + encode(corpus["b"]) + b"c " + encode(corpus["c"]))
    piped, second = put(tmp_path / "d.wav", encode(corpus["d"])), len(encode(corpus["b"])) + 4
    script = f"a flac -cds 'a a.flac' |\nb wav.ark:2\nc wav.ark:{second}\nd cat {piped} |\n"
    folder = data_directory(tmp_path / "data/train", script)
    assert_holds(run_job(folder, tmp_path / "out.zarr", allow_commands=True)[1], corpus)


def test_a_job_on_a_tarred_nemo_set(tmp_path):
    samples = speech(RATE)
    with tarfile.open(tmp_path / "audio_0.tar", "w") as shard:
        shard.add(put(tmp_path / "cwd/a.flac", encode(samples, "FLAC")), "_x_a.flac")
    records = [
        {"audio_filepath": name, "offset": offset, "duration": 0.25, "shard_id": 0}
        for name, offset in {"_x_a.wav": 0.5, "_x_a-sub1.wav": 0}.items()
    ]
    inputs = [write(tmp_path / "tarred_audio_manifest.json", records), tmp_path / "audio_0.tar"]
    corpus = {"_x_a.wav_500-750": samples[8000:12_000], "_x_a-sub1.wav_0-250": samples[:4000]}
    assert_holds(run_job(inputs, tmp_path / "out.zarr")[1], corpus)
