"""Stored `whisper` features become the input that Whisper's own extractor gives its encoder."""

import os

import numpy as np
import pytest

import distmfcc
from tests import oracle, peers
from tests.support import RATE, as_float, options_of, run_job, speech

MODEL = "openai/whisper-tiny"
BANDS = {"whisper": 80, "whisper-128": 128}
THIRTY_SECONDS = 30 * RATE

CLIPS = {
    "short": lambda: speech(3 * RATE + 77),
    "one sample": lambda: np.array([8000], np.int16),
    "so quiet that the floor is within 80 dB": lambda: as_float(speech(RATE)) / 1000,
    "mirrored at 30 s": lambda: speech(THIRTY_SECONDS - 20),
    "30 s": lambda: speech(THIRTY_SECONDS),
    "silent": lambda: np.zeros(RATE, np.int16),
    "empty": lambda: np.zeros(0, np.int16),
}


@pytest.fixture(params=BANDS)
def preset(request):
    return request.param


@pytest.fixture(params=CLIPS)
def clip(request):
    return CLIPS[request.param]()


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture
def processor_and_model(transformers):
    pytest.importorskip("torch")
    try:
        return (
            transformers.WhisperProcessor.from_pretrained(MODEL),
            transformers.WhisperForConditionalGeneration.from_pretrained(MODEL),
        )
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"could not download {MODEL}: {error}")


def test_input_is_the_oracle_of_the_clip_padded_to_30_s(device, preset, clip):
    actual = distmfcc.whisper_input(distmfcc.extract(clip, RATE, preset, device))
    padded = np.pad(clip, (0, THIRTY_SECONDS - len(clip)))
    expected = oracle.features(padded, RATE, options_of(preset)).T
    assert actual.shape == (BANDS[preset], 3000)
    oracle.assert_close(actual, expected, oracle.TOLERANCES[preset])


@pytest.mark.usefixtures("transformers")
def test_input_is_that_of_whispers_extractor(device, preset, clip):
    actual = distmfcc.whisper_input(distmfcc.extract(clip, RATE, preset, device))
    expected = peers.whisper_encoder_input(clip, BANDS[preset])
    oracle.assert_close(actual, expected, oracle.TOLERANCES[preset])


@pytest.mark.usefixtures("transformers")
@pytest.mark.parametrize("excess", [1, 160, 5 * RATE + 77])
def test_a_clip_over_30_s_is_kept_whole(device, preset, excess):
    clip = speech(THIRTY_SECONDS + excess)
    actual = distmfcc.extract(clip, RATE, preset, device)
    expected = peers.whisper_encoder_input(clip, BANDS[preset], truncation=False).T
    oracle.assert_close(actual, expected, oracle.TOLERANCES[preset])


def test_a_frame_more_than_30_s_is_refused(device):
    features = distmfcc.extract(speech(THIRTY_SECONDS + 160), RATE, "whisper", device)
    with pytest.raises(distmfcc.JobError, match=r"at most 3,000 frames.*not 3,001"):
        distmfcc.whisper_input(features)


def test_a_store_gives_the_same_transcripts(device, recordings, processor_and_model, tmp_path):
    import torch

    processor, model = processor_and_model
    folder = recordings / "librispeech"
    clips = peers.read_clips(folder)
    _, store = run_job(folder, tmp_path / "out", features="whisper", cluster={"device": device})
    assert store.ids == list(clips)

    def transcripts(inputs):
        tokens = model.generate(torch.from_numpy(inputs), language="en", task="transcribe")
        return processor.batch_decode(tokens, skip_special_tokens=True)

    ours = np.stack([distmfcc.whisper_input(stored) for stored in store])
    waveforms = [as_float(samples) for samples, _ in clips.values()]
    theirs = processor(waveforms, sampling_rate=RATE, return_tensors="np").input_features
    for actual, expected in zip(ours, theirs, strict=True):
        oracle.assert_close(actual, expected, oracle.TOLERANCES["whisper"])

    heard = transcripts(ours)
    assert heard == transcripts(theirs)
    assert all(text.strip() for text in heard)
    assert len(set(heard)) == len(clips)
