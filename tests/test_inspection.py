"""`distmfcc info` and `distmfcc plot`."""

import json
import os
import shutil

import matplotlib
import numpy as np
import pytest

import distmfcc
from distmfcc import JobError
from distmfcc.basics.failure_kinds import kinds_of
from distmfcc.inspection.durations import Durations
from distmfcc.presets import PRESETS, nearest_preset
from distmfcc.store.destination import locked
from distmfcc.store.index import Failure
from tests.exporting import OLD_STORES, command, with_index
from tests.support import (
    encode,
    interrupt,
    put,
    run_job,
    run_python,
    snapshot,
    speech,
    write_corpus,
)


def size_of(folder):
    return sum(map(len, snapshot(folder).values()))


def texts_of(figure):
    return [each.get_text() for each in figure.findobj(matplotlib.text.Text)]


def test_info(calls):
    found = json.loads(command("info", calls.path, "--json").stdout)
    expected = {"clips": 12, "frames": sum(map(len, calls)), "without_frames": 4, "dims": 80}
    expected |= {"dtype": "float32", "speakers": 8, "preset": "lhotse-fbank", "differences": {}}
    expected |= {"bytes": size_of(calls.path), "earlier_states": 0, "failed": 1}
    assert {name: found[name] for name in expected} == expected
    assert found["hours"] == pytest.approx(calls.durations.sum() / 3600)
    assert set(found["columns"]) == {"text", "language", "gender", "mood"}
    assert found["inputs"] == [str(calls.path.with_name("calls.csv"))]
    done = command("info", calls.path)
    assert done.exit_code == 0
    for part in "preset lhotse-fbank\n", "each channel, at speeds 1.0, 0.8", "1 like lost: cannot":
        assert part in done.stdout
    assert distmfcc.info(calls.subset(speakers=["ann_ch0"])).frames == 100


def test_differences_from_a_preset_and_earlier_states(audio, output):
    features = {"preset": "kaldi-fbank", "mel": {"bands": 40}}
    for samples in 9000, 12_000:
        put(audio / "a.wav", encode(speech(samples)))
        run_job(audio, output, features=features)
    before = distmfcc.info(output)
    assert "preset kaldi-fbank, but with\n             mel.bands: 40 (not 23)" in str(before)
    assert "in 1 earlier state" in str(before)
    distmfcc.tidy(output)
    assert before.bytes - before.bytes_of_earlier_states == size_of(output) < before.bytes
    assert not before.has_unfinished_update
    put(audio / "b.wav", encode(speech(9000)))
    interrupt(audio, output, features=features)
    assert "Update:    unfinished" in str(distmfcc.info(output))


def test_each_preset_is_its_own_nearest():
    for name, each in PRESETS.items():
        assert nearest_preset(each.options.model_dump(mode="json")) == (name, {})


def test_an_unfinished_store(audio, output, monkeypatch):
    monkeypatch.setattr("distmfcc.store.disk_lock.PATIENCE_SECONDS", 0)
    write_corpus(audio, 2)
    interrupt(audio, output)
    done = command("info", output)
    assert (done.exit_code, done.stdout) == (2, "")
    assert f"kB so far of {audio}. Its job has stopped. Run the same" in done.stderr
    with locked(output):
        assert "A job is writing to it" in command("info", output).stderr
    assert [command(name, audio).exit_code for name in ("info", "plot")] == [2, 2]


@pytest.mark.parametrize("path", OLD_STORES, ids=lambda path: path.name)
def test_stores_of_earlier_releases(path):
    store, found = distmfcc.open(path), distmfcc.info(path)
    assert (found.clips, found.frames, found.dtype) == (
        len(store),
        store.lengths.sum(),
        store.dtype,
    )
    assert f"{store.dims} dims" in str(found)
    assert any(text.startswith("Mean") for text in texts_of(distmfcc.plot(path)))
    assert "Seconds" in texts_of(distmfcc.plot(path, int(store.lengths.argmax())))


def test_users_text_stays_text(calls, tmp_path, recwarn):
    odd = "$a^$ \\x \x1b[2J\x7f\x9b\u202e \u4e2d\U0010fffd"
    labels = {"speaker": [odd], "text": [odd * 500], odd: [odd]}
    store = with_index(calls, tmp_path / "store", [odd], {f"{odd}!": Failure(odd)}, **labels)
    for arguments in ["info"], ["info", "--json"], ["plot", f"{odd}!"], ["plot", f"{odd}?"]:
        said = command(arguments[0], store.path, *arguments[1:]).output
        assert ("[2J" in said, said.replace("\n", "").isprintable()) == (True, True)
    with matplotlib.rc_context({"text.usetex": True}):
        for clip in odd, None:
            figure = distmfcc.plot(store, clip, tmp_path / "a.png")
            assert any(r"$a^$ \x \x1b[2J" in text for text in texts_of(figure))
    assert not [each for each in recwarn if "Glyph" in str(each.message)]


def test_failures_are_grouped_whatever_their_paths_and_numbers():
    kinds = [
        [
            "cannot be read: Input/output error. Check /a/b.wav",
            "cannot be read: Input/output error",
        ],
        ["cannot be read: No such file. Check /a/Dr. X/b.wav", "cannot be read: No such file. Or"],
        [
            "it declares 1,024 samples, between 0.5 and 2 s",
            "it declares 7 samples, between 1 and 9 s",
        ],
        ["it starts with b'<html>. \\'x'. Convert it", "it starts with b'\\x00'. Convert it"],
        ["status 1 (sox: /a b/Dr. c.sph: bad). Try", "status 2 (sox: rel/d.wav: bad). Try"],
        ["no s3://bucket/key. Go", "no /mnt/other. Go"],
        ["refused (HTTP 400)"] * 2,
        ["refused (HTTP 451)"] * 2,
        ["this MP3 file is cut"] * 2,
        ["this MP4 file is cut"] * 2,
    ]
    found = kinds_of([("rare", "other"), *(("id", each) for kind in kinds for each in kind)])
    expected = [*((2, kind[0]) for kind in kinds), (1, "other")]
    assert [(kind.clips, kind.example_reason) for kind in found] == expected


def test_histograms_count_every_clip_in_its_bin():
    random = np.random.default_rng(0)
    cases = [np.zeros(3), np.full(3, 4800), np.arange(30) * 1600, [0, 0, 1], [16_000, 16_001]]
    cases += [random.lognormal(random.uniform(5, 15), random.uniform(0, 3), 50) for _ in range(50)]
    for samples in (np.array(each, np.int64) for each in cases):
        found, seconds = Durations.of(samples, 16_000), samples / 16_000
        assert found.counts == np.histogram(seconds, found.edges)[0].tolist()
        assert (sum(found.counts), found.median) == (
            len(samples),
            pytest.approx(np.median(seconds)),
        )
        assert len(found.counts) < 25


def test_a_tone_is_drawn_at_its_time_and_frequency(audio, output, monkeypatch):
    time = np.arange(48_000) / 16_000
    put(audio / "a.wav", encode(np.sin(2 * np.pi * 2000 * time) * (abs(time - 2) < 0.1) / 2))
    run_job(audio, output, features={"preset": "kaldi-fbank", "mel": {"bands": 41}})
    monkeypatch.setattr("distmfcc.inspection.clip_picture._VALUES_AT_A_TIME", 1000)
    for most_steps, start in [(3600, 1.5), (75, None)]:
        monkeypatch.setattr("distmfcc.inspection.clip_picture._MOST_STEPS", most_steps)
        [axes] = distmfcc.plot(output, "a.wav", start=start).axes
        [image] = axes.images
        values, (left, right, bottom, top) = image.get_array(), image.get_extent()
        row, column = np.argwhere(values > values.max() - 1).mean(axis=0) + 0.5
        assert left + column / values.shape[1] * (right - left) == pytest.approx(2, abs=0.03)
        hz = [int(each.get_text().split()[1].replace(",", "")) for each in axes.get_yticklabels()]
        band = bottom + row / len(values) * (top - bottom)
        assert np.interp(band, axes.get_yticks(), hz) == pytest.approx(2000, rel=0.07)
        assert (values.shape[1] <= most_steps, axes.get_xlim()) == (True, (start or 0, 3))


def test_c0_and_deltas_have_scales_of_their_own(audio, output):
    write_corpus(audio, 1)
    store = run_job(audio, output, features="mfcc-39")[1]
    panels = distmfcc.plot(store, 0).axes
    names = [order + name for order in ("", "Δ ", "ΔΔ ") for name in ("c0", "Cepstral coefficient")]
    assert [axes.get_ylabel() for axes in panels] == names
    for order in range(3):
        level, rest = np.split(store[0][:, 13 * order :][:, :13], [1], axis=1)
        assert (panels[2 * order].lines[0].get_ydata() == level[:, 0]).all()
        [image] = panels[2 * order + 1].images
        assert (image.get_array()[::50] == rest.T).all()
        assert image.get_clim()[1] <= abs(rest).max()


def test_the_overview_shows_features_as_they_are_read(audio, output):
    write_corpus(audio, 3)
    features = {"preset": "kaldi-fbank", "cmvn": "mean", "cmvn_scope": "global"}
    figure = distmfcc.plot(run_job(audio, output, features=features)[1])
    assert abs(figure.axes[1].lines[0].get_ydata()).max() < 1e-3


def test_plot_replaces_only_its_own_pictures(calls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert command("plot", calls.path, "tiny_ch0").stdout == "Picture: calls-tiny_ch0.png\n"
    assert (tmp_path / "calls-tiny_ch0.png").read_bytes().startswith(b"\x89PNG")
    mine = put(tmp_path / "mine.png", b"mine")
    assert command("plot", calls.path, "8", "--output", mine).exit_code == 2
    assert mine.read_bytes() == b"mine"
    assert command("plot", calls.path, "8", "--output", mine, "--overwrite").exit_code == 0
    assert sorted(os.listdir()) == ["calls-tiny_ch0.png", "mine.png"]


def test_what_plot_refuses(calls, tmp_path, monkeypatch):
    store = shutil.copytree(calls.path, tmp_path / "store")
    for arguments, message in [
        ({"clip": "nobody"}, "no clip nobody. Give an id, such as b one_ch0"),
        ({"clip": 12}, "from 0 to 11"),
        ({"clip": "lost"}, "lost failed"),
        ({"clip": 0, "start": 5}, "between 0 and the clip's 1.00 s"),
        ({"start": 5}, "Give its id"),
        ({"output": tmp_path / "a.jpg"}, "end in .png"),
        ({"clip": 8, "output": store / "a.png"}, "within the store"),
    ]:
        with pytest.raises(JobError, match=message):
            distmfcc.plot(store, **arguments)
    assert "0 clips" in texts_of(distmfcc.plot(with_index(calls, tmp_path / "empty", [])))[-1]


def test_only_plot_needs_matplotlib(calls, tmp_path):
    script = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "import distmfcc.cli; assert 'numpy' not in sys.modules\n"
        "print(distmfcc.info(sys.argv[2]).clips); distmfcc.cli.main()"
    )
    done = run_python("-c", script, "plot", calls.path, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "12\n")
    assert "pip install 'distmfcc[plot]'" in done.stderr
