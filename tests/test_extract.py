import numpy as np
import pytest

from distmfcc import JobError, extract
from tests import oracle
from tests.support import RATE, as_float, assert_same_bits, speech


def test_extract_works_at_the_rate_given(device):
    clip = speech(30_000)
    oracle.assert_close(extract(clip, 44_100, device=device), oracle.features(clip, 44_100))


def test_a_preset_with_overrides(device):
    clip, features = speech(9000), {"preset": "mfcc-12", "kind": "log-mel"}
    expected = oracle.features(clip, RATE, {"kind": "log-mel"})
    oracle.assert_close(extract(clip, RATE, features, device), expected)


def test_any_layout_of_the_same_samples_gives_the_same_bits(device):
    clip = speech(9000)
    expected = extract(clip, RATE, device=device)
    column, big_endian = np.c_[clip, clip][:, 1], clip.astype(">i2")
    for same in (as_float(clip), clip / 32768, (clip / 32768).tolist(), column, big_endian):
        assert_same_bits(extract(same, np.int64(RATE), device=device), expected)


def test_no_samples_give_no_frames(device):
    assert extract(np.empty(0), RATE, device=device).shape == (0, 12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((2, 999)), RATE), r"mono clip, not shape \(2, 999\)"),
        ((np.zeros(999, np.int32), RATE), "scale of int32"),
        ((np.array([0, np.nan]), RATE), "sample 1 is nan"),
        ((np.array([0, np.inf], np.float16), RATE), "sample 1 is inf"),
        ((np.zeros(999), 16), "sample_rate: .*1000"),
        ((np.zeros(999), RATE, "mfcc"), "Did you mean mfcc-12"),
        ((np.zeros(999), RATE, {"mel": {"band": 3}}), "features.mel.band: .*Did you mean bands"),
        ((np.zeros(999), RATE, "mfcc-12", "cuda"), "device: .*'gpu'"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(JobError, match=message):
        extract(*arguments)
