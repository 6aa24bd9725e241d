import pickle
import re
from pathlib import Path

import pytest

from distmfcc import Job, JobError
from tests.support import put

BASE = "input: audio\noutput: out.zarr\n"


def load(folder, text, **overrides):
    content = text if isinstance(text, bytes) else text.encode()
    return Job.from_yaml(put(folder / "job.yaml", content), **overrides)


def test_the_documented_defaults(tmp_path):
    spelt_out = BASE + (
        "features: mfcc-12\n"
        "audio: {sample_rate: 16000, channel: mix, speeds: [1.0]}\n"
        "store: {dtype: float32}\n"
        "cluster: {device: auto}\n"
        "allow_failures: 0\n"
    )
    assert load(tmp_path, spelt_out) == Job(input=tmp_path / "audio", output=tmp_path / "out.zarr")


def test_paths_are_relative_to_the_file_and_overrides_to_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "input: [audio, /data/*.wav, ~/more]\noutput: ../out.zarr\ncluster: {streams: 2}"
    job = load(Path("jobs"), text)
    assert job.input == (tmp_path / "jobs/audio", Path("/data/*.wav"), Path.home() / "more")
    assert job.output == tmp_path / "out.zarr"
    job = load(Path("jobs"), text, input="here", cluster={"device": "cpu"})
    assert (job.input, job.cluster.device, job.cluster.streams) == ((tmp_path / "here",), "cpu", 2)


def test_a_preset_with_overrides(tmp_path):
    text = BASE + "features: {preset: mfcc-12, mel: {bands: 26}, log: {floor: 1e-10}}"
    features = load(tmp_path, text).features
    assert (features.mel.bands, features.log.floor, features.cepstra.count) == (26, 1e-10, 12)


TYPED = BASE + "features: mfcc-12\naudio:\n  sample_rate: 8000\n  channel: mix\n"
AS_PEOPLE_SAVE_IT = {
    "BOM": TYPED.encode("utf-8-sig"),
    "UTF-16": TYPED.encode("utf-16"),
    "CRLF": TYPED.replace("\n", "\r\n"),
    "title and empty lines": "# My corpus\n---\n\n" + TYPED.replace("\n", "  \n\n"),
    "letter case": TYPED.replace("input", "Input").replace("mfcc", "MFCC").replace("mix", "Mix"),
    "hyphen": TYPED.replace("sample_rate", "Sample-Rate"),
    "quoted number": TYPED.replace("8000", '"8000"'),
    "underscore": TYPED.replace("8000", "8_000"),
    "the default, spelt out": TYPED + "cluster: {dashboard: off}",
    "empty section": TYPED + "cluster:\n  # device: gpu\n",
}


@pytest.mark.parametrize("text", AS_PEOPLE_SAVE_IT.values(), ids=AS_PEOPLE_SAVE_IT)
def test_a_file_as_people_save_it(tmp_path, text):
    assert load(tmp_path, text) == load(tmp_path, TYPED)


@pytest.mark.parametrize("name", ["010", "2027-01-02", "no", "1.10", "1:30"])
def test_a_folder_name_stays_text(tmp_path, name):
    assert load(tmp_path, f"input: {name}\noutput: out").input == (tmp_path / name,)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 30}]\n" for i in range(6))
REFUSALS = [
    (BASE + "featurs: mfcc-12", "line 3: featurs: no such option. Did you mean features?"),
    (BASE + "audio:\n  sampel_rate: 1", "line 4: audio.sampel_rate: .*Did you mean sample_rate"),
    (BASE + "preset: whisper", "line 3: preset: .*Did you mean features"),
    (BASE + "features: {n_mels: 80}", "features.n_mels: .*Did you mean features.mel.bands"),
    (BASE + "features: fbank", "Did you mean kaldi-fbank or lhotse-fbank"),
    (BASE + "allow_failures:", "line 3: allow_failures: it has no value"),
    (BASE + "device: gpu", "line 3: device: .*under `cluster:`"),
    (BASE + "features: {bands: 20}", "features.bands: .*under `features: mel:`"),
    (BASE + "cluster: {device: cuda}", "line 3: cluster.device: .*'gpu' or 'cpu', not 'cuda'"),
    (BASE + "cluster: gpu", "cluster: expected `key: value` pairs.*device"),
    (BASE + "features: mfcc12", "no preset 'mfcc12'. Did you mean mfcc-12?"),
    (BASE + "audio: {sample_rate: 16k}", "audio.sample_rate: should be a valid integer, not '16k'"),
    (BASE + "audio: {sample_rate: 16}", "audio.sample_rate: .*1000, not '16'"),
    (BASE + "audio: {channel: left}", "audio.channel: 'left' is not a channel"),
    (BASE + "audio: {speeds: [0.9, 0.90]}", "audio.speeds: give 1 to 16 different speeds"),
    (BASE + "audio:\n  speeds: 1,2", "audio.speeds: should be a valid number, not '1,2'"),
    (BASE + "audio: {speeds: [90, 100]}", "audio.speeds: should be less than or equal to 2"),
    (BASE + "features: whisper\naudio: {sample_rate: 8000}", "line 4: .*16,000 Hz only"),
    (BASE + "features: {frame: {hop_ms: 5, hop_samples: 80}}", "one of hop_ms and hop_samples"),
    (BASE + "features: {frame: {hop_samples: 0}}", "hop_samples: it is 0"),
    (BASE + "features: {frame: {snip_edges: never}}", "snip_edges is true or false"),
    (BASE + "features: {spectrum: {fft_size: 700}}", "700 is not an even size.*720 and 750"),
    (BASE + "features: {preset: whisper, frame: {length_ms: 32}}", "400 does not hold.*512 or"),
    (BASE + "features: {preset: psf-mfcc, energy: raw, frame: {length_ms: 50}}", "raw energy need"),
    (BASE + "features: {energy: raw}", "replaces C0, but cepstra.first is 1"),
    (BASE + "features: {preset: whisper, cmvn_scope: global}", "cmvn is none"),
    (BASE + "columns: {sentence: text}", "line 3: columns: write our name first"),
    (BASE + "format: excel", "line 3: format: .*'kaldi'"),
    (BASE + "speaker_pattern: '(a'", "line 3: speaker_pattern: not a regular expression"),
    (BASE + "features: {mel: {vtln_warp: 1.1, low_hz: 300}}", "cut-offs, 100 and 7500 Hz"),
    (BASE + "features: {deltas: {order: 3, rule: savgol, reach_frames: 1}}", "a fit of order 3"),
    (BASE + "store: {dtype: int8}", "store.dtype: should be 'float32', 'float16' or 'uint8'"),
    (BASE + "allow_failures: -1", "line 3: allow_failures: .*0, not '-1'"),
    (BASE + "features:\n  mel:\n    high_hz: 9000", "line 5: .*high_hz.*8000 or less"),
    (BASE + "features: {mel: {bands: 10}}", "need 13 mel bands"),
    (BASE + "features: {frame: {length_ms: 0.025}}", "length_ms: .*in milliseconds"),
    (BASE + "features: {frame: {hop_ms: 160}}", "hop_ms: 160 ms is 2,560 samples"),
    (BASE + "features: {spectrum: {fft_size: 400}}", "fft_size: 400 does not hold a frame of 512"),
    (BASE + "cluster: {dashboard: on}", "cluster.dashboard: 'on' has no port"),
    (BASE + "Output: other", "line 3: output is already set on line 2"),
    ("input: audio", "output: this option is required"),
    ("input:\noutput: out", "line 1: input: no path"),
    ("input: []\noutput: out", "line 1: input: the list is empty"),
    ("input: ftp://me:secret@host/a\noutput: out", "input: ftp://host/a cannot be read"),
    ("input: *.wav\noutput: out", "line 1: not valid YAML.*quotes"),
    (BASE + "audio:\n\tchannel: 0", "line 4: not valid YAML.*spaces, not tabs"),
    ("input:\xa0audio\noutput: out", "line 2: not valid YAML.*non-breaking spaces"),
    ("", "is not a job file"),
    ("input=audio", "is not a job file"),
    ("input: café".encode("cp1252"), "not UTF-8"),
    ("#" * 300_000, "over 256 KiB"),
    ("input: " + "[" * 5000, "nests over 8 levels"),
    ("input: &self [*self]", "nests over 8 levels"),
    (BOMB, "over 50,000 values"),
]


@pytest.mark.parametrize(("text", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusals_name_the_place_and_the_fix(tmp_path, text, message):
    with pytest.raises(JobError, match=r"job\.yaml.*" + message):
        load(tmp_path, text)


def test_an_override_of_features_keeps_the_files_preset(tmp_path):
    (tmp_path / "job.yaml").write_text(BASE + "features: lhotse-fbank")
    job = Job.from_yaml(tmp_path / "job.yaml", features={"mel": {"bands": 64}})
    assert (job.features.kind, job.features.mel.bands) == ("log-mel", 64)


def test_every_problem_is_reported_at_once(tmp_path):
    with pytest.raises(JobError) as refusal:
        load(tmp_path, BASE + "ids: names\nallow_failures: some")
    assert re.findall(r"line \d", str(refusal.value)) == ["line 3", "line 4"]


def test_a_job_made_in_python_is_checked_alike():
    with pytest.raises(JobError, match=r"^cluster\.strems: .*Did you mean streams") as refusal:
        Job(input="audio", output="out", cluster={"strems": 2})
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)
