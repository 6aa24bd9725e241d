import pickle
from functools import partial

import numpy as np
import pytest

from distmfcc import Extractor, JobError, extract, extraction, whisper_input
from distmfcc.engines.base import Capacity, Want
from distmfcc.engines.gpu import transfers
from distmfcc.engines.host_arrays import HostArrays
from tests import oracle
from tests.bench import Bench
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
        (([np.zeros(9), np.array([0, 1e99])], RATE), "in clip 1, sample 1 is inf"),
        ((np.zeros(999), 8000, "whisper"), "Add resample_to=16000"),
        ((np.zeros(999), RATE, {"cmvn_scope": "global"}), r"Use store\.extractor"),
        ((np.zeros(999), [RATE]), "sample_rate: should be a valid integer"),
        ((np.zeros(999), 16), "sample_rate: .*1000"),
        ((np.zeros(999), RATE, "mfcc12"), "Did you mean mfcc-12"),
        ((np.zeros(999), RATE, {"mel": {"band": 3}}), "features.mel.band: .*Did you mean bands"),
        ((np.zeros(999), RATE, "mfcc-12", "cuda"), "device: .*'gpu'"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(JobError, match=message):
        extract(*arguments)


def test_a_list_gives_each_clip_the_bits_that_it_gives_alone(device, monkeypatch):
    monkeypatch.setattr(extraction, "_CAPACITY", Capacity(100_000))
    clips = [speech(30_001), as_float(speech(9)), speech(0), speech(70_000), as_float(speech(999))]
    for resample_to in (None, 8000):
        together = extract(tuple(clips), RATE, "mfcc-39", device, resample_to=resample_to)
        assert isinstance(together, list)
        for actual, clip in zip(together, clips, strict=True):
            assert_same_bits(
                actual, extract(clip, RATE, "mfcc-39", device, resample_to=resample_to)
            )
    assert extract([], RATE, device=device) == []


def test_clips_cross_the_rounds_and_pieces_of_their_copies(engine_place, monkeypatch):
    monkeypatch.setattr(transfers, "_ROUND_BYTES", 4096)
    monkeypatch.setattr(transfers, "_PIECE_BYTES", 512)
    bench = Bench.on(engine_place, {"kind": "log-mel"}, batch_bytes=60_000)
    clips = [speech(5001), speech(0), as_float(speech(17_003)), speech(3), as_float(speech(900))]

    def compute():
        refuse = partial(extraction._refuse_bad_samples, clips, True)
        return HostArrays(bench.engine, bench.recipe).compute(clips, RATE, [0] * 5, True, refuse)

    for actual, expected in zip(compute(), bench.compute(clips, Want.ROWS_AND_SUMS), strict=True):
        np.testing.assert_array_equal(actual, expected)
    clips[2][-1] = np.nan
    with pytest.raises(JobError, match="in clip 2, sample 17,002 is nan"):
        compute()


def test_an_extractor_resamples_and_can_be_pickled(device):
    extractor, clip = Extractor("whisper", RATE, device), speech(9000)
    expected = extract(clip, 8000, "whisper", device, resample_to=RATE)
    assert_same_bits(extractor(clip, 8000), expected)
    assert_same_bits(pickle.loads(pickle.dumps(extractor))(clip, 8000), expected)


def test_tensors_on_the_host_come_back_as_tensors(device):
    torch, clip = pytest.importorskip("torch"), speech(9000)
    tensors = [torch.from_numpy(clip), torch.from_numpy(clip / 32768).requires_grad_()]
    for actual in extract(tensors, RATE, device=device):
        assert_same_bits(actual.numpy(), extract(clip, RATE, device=device))
    with pytest.raises(JobError, match="clip 1 is of another library"):
        extract([clip, tensors[0]], RATE)


class OnTheGpu:
    def __init__(self, name):
        self.library = pytest.importorskip(name)
        self.is_torch = name == "torch"

    def put(self, array):
        return self.library.from_numpy(array).cuda() if self.is_torch else self.library.array(array)

    def get(self, array):
        assert isinstance(array, self.library.Tensor if self.is_torch else self.library.ndarray)
        assert array.__dlpack_device__() == (2, 0)
        return array.cpu().numpy() if self.is_torch else array.get()

    def new_stream(self):
        cuda = self.library.cuda
        return cuda.stream(cuda.Stream()) if self.is_torch else cuda.Stream(non_blocking=True)


@pytest.fixture(params=["cupy", "torch"])
def arrays(request):
    return OnTheGpu(request.param)


@pytest.mark.gpu
@pytest.mark.parametrize("preset", ["mfcc-12", "mfcc-39", "lhotse-fbank", "whisper"])
def test_arrays_on_the_gpu_stay_there(arrays, preset):
    long = speech(40_000)
    parts = [slice(None), slice(1, 9000), slice(7, 7), slice(3, 20_000, 2), slice(5, 40)]
    for whole in (long, as_float(long), long / 32768):
        on_gpu = arrays.put(whole)
        for rate in (RATE, 22_050):
            results = extract([on_gpu[part] for part in parts], rate, preset, resample_to=RATE)
            for actual, part in zip(results, parts, strict=True):
                expected = extract(long[part], rate, preset, resample_to=RATE)
                assert_same_bits(arrays.get(actual), expected)
    assert arrays.get(extract(on_gpu[:0], RATE, preset)).shape[0] == 0
    assert_same_bits(
        arrays.get(extract(on_gpu, RATE, preset, "cpu")), extract(long, RATE, preset, "cpu")
    )


@pytest.mark.gpu
def test_the_kernels_wait_their_turn_on_the_callers_stream(arrays):
    clip = as_float(speech(50_000))
    expected, source = extract(clip, RATE, "whisper"), arrays.put(clip)
    busy, samples = arrays.put(np.ones(1 << 27, np.float32)), arrays.put(0 * clip)
    for _ in range(3):  # the first round compiles and allocates, which waits
        with arrays.new_stream():
            for _ in range(100):
                busy *= 1
            samples[:] = source
            actual = whisper_input(extract(samples, RATE, "whisper", check=False))
            samples[:] = 0
            assert_same_bits(arrays.get(actual), whisper_input(expected))


@pytest.mark.gpu
@pytest.mark.parametrize("preset", ["mfcc-12", "whisper", "librosa-mfcc"])
def test_a_bad_sample_on_the_gpu_is_refused(arrays, preset):
    clip = as_float(speech(9000))
    clip[5000] = np.inf
    with pytest.raises(JobError, match="in clip 1, sample 5,000 is inf"):
        extract([arrays.put(clip[:4000]), arrays.put(clip)], RATE, preset)


@pytest.mark.parametrize("features", [np.zeros((80, 102)), [np.zeros((9, 80))], np.zeros(80)])
def test_whisper_input_takes_one_clip_with_its_frames_first(features):
    with pytest.raises(JobError, match=r"one clip's array of \(frames, 80\)"):
        whisper_input(features)
