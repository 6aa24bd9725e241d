"""Each preset's features from the tool that it is named after, as (frames, dims).

Samples are int16, or floats in [-1, 1]. A tool is imported only when it is called.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.fft
import soundfile

WHISPER_RATE = 16_000


def read_clips(folder):
    """The int16 samples and the rate of every FLAC and WAV file, by its path in the folder."""
    files = sorted(file for file in folder.rglob("*") if file.suffix.lower() in (".flac", ".wav"))
    return {
        file.relative_to(folder).as_posix(): soundfile.read(file, dtype="int16") for file in files
    }


def scaled(samples, full_scale, dtype=np.float32):
    return samples.astype(dtype) * (full_scale / 32768 if samples.dtype == np.int16 else full_scale)


def next_power_of_two(length):
    return 1 << (length - 1).bit_length()


def mfcc_12(samples, rate):
    import python_speech_features

    fft_size = next_power_of_two(round(0.032 * rate))
    bands, _ = python_speech_features.fbank(
        scaled(samples, 32768, np.float64), rate, 0.032, 0.016, 40, fft_size, winfunc=np.hamming
    )
    cepstra = scipy.fft.dct(20 * np.log10(bands), norm="ortho")[:, 1:13]
    return cepstra - cepstra.mean(axis=0)


def mfcc_39(samples, rate):
    import librosa

    length, hop = round(0.032 * rate), round(0.016 * rate)
    fft_size = next_power_of_two(length)
    # librosa would centre a short window in the transform, which moves every frame.
    slack = (0, fft_size - length)
    spectrum = librosa.stft(
        np.pad(scaled(samples, 1, np.float64), slack),
        n_fft=fft_size,
        hop_length=hop,
        window=np.pad(np.hamming(length), slack),
        center=False,
    )
    bands = librosa.feature.melspectrogram(
        S=np.abs(spectrum), sr=rate, n_mels=40, htk=True, norm=None, dtype=np.float64
    )
    cepstra = librosa.feature.mfcc(S=np.log(bands.clip(1e-10)), n_mfcc=13, norm=None) / 2
    slope = functools.partial(librosa.feature.delta, width=5, mode="nearest")
    return np.vstack([cepstra, slope(cepstra), slope(slope(cepstra))]).T


def kaldi_mfcc(samples, rate, **frame_options):
    import kaldi_native_fbank as kaldi

    return _run_kaldi(kaldi.OnlineMfcc, kaldi.MfccOptions(), samples, rate, frame_options)


def kaldi_fbank(samples, rate, **frame_options):
    import kaldi_native_fbank as kaldi

    return _run_kaldi(kaldi.OnlineFbank, kaldi.FbankOptions(), samples, rate, frame_options)


def _run_kaldi(computer_type, options, samples, rate, frame_options):
    for name, value in {"samp_freq": rate, "dither": 0, **frame_options}.items():
        setattr(options.frame_opts, name, value)
    computer = computer_type(options)
    computer.accept_waveform(rate, scaled(samples, 32768).tolist())
    computer.input_finished()
    rows = [computer.get_frame(frame) for frame in range(computer.num_frames_ready)]
    return np.array(rows, np.float32).reshape(len(rows), computer.dim)


def lhotse_fbank(samples, rate):
    from lhotse import Fbank, FbankConfig

    return Fbank(FbankConfig(sampling_rate=rate)).extract(scaled(samples, 1)[None], rate)


def librosa_mfcc(samples, rate):
    import librosa

    return librosa.feature.mfcc(y=scaled(samples, 1), sr=rate).T


def torchaudio_mfcc(samples, rate):
    import torch
    import torchaudio

    return torchaudio.transforms.MFCC(rate)(torch.from_numpy(scaled(samples, 1))).numpy().T


def psf_mfcc(samples, rate):
    import python_speech_features

    return python_speech_features.mfcc(scaled(samples, 32768, np.float64), rate)


def whisper_encoder_input(samples, bands, rate=WHISPER_RATE, **options):
    """As (bands, frames), with the frames of the padding to 30 s."""
    from transformers import WhisperFeatureExtractor

    extractor = WhisperFeatureExtractor(feature_size=bands)
    batch = extractor(scaled(samples, 1), sampling_rate=rate, return_tensors="np", **options)
    return batch.input_features[0]


def whisper(samples, rate, bands=80):
    """The frames that overlap the clip."""
    overlapping = -(-(len(samples) + 200) // 160)
    return whisper_encoder_input(samples, bands, rate, truncation=False).T[:overlapping]


class Peer(NamedTuple):
    module: str
    features: Callable


PEERS = {
    "mfcc-12": Peer("python_speech_features", mfcc_12),
    "mfcc-39": Peer("librosa", mfcc_39),
    "kaldi-mfcc": Peer("kaldi_native_fbank", kaldi_mfcc),
    "kaldi-fbank": Peer("kaldi_native_fbank", kaldi_fbank),
    "lhotse-fbank": Peer("lhotse", lhotse_fbank),
    "librosa-mfcc": Peer("librosa", librosa_mfcc),
    "torchaudio-mfcc": Peer("torchaudio", torchaudio_mfcc),
    "psf-mfcc": Peer("python_speech_features", psf_mfcc),
    "whisper": Peer("transformers", whisper),
    "whisper-128": Peer("transformers", functools.partial(whisper, bands=128)),
}
