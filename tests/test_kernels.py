"""NVRTC accepts every kernel variant, and the host runner catches the bugs that it is there for."""

import math
import re

import pytest

from distmfcc.dsp.geometry import FFT_SIZES
from distmfcc.engines.gpu import decoding
from distmfcc.engines.gpu.checksums import checksum_source
from distmfcc.engines.gpu.encoding import encode_source
from distmfcc.engines.gpu.features import features_source
from distmfcc.engines.gpu.preparing import prepare_source
from distmfcc.engines.gpu.rows import rows_source
from distmfcc.engines.gpu.source import COMPILER_OPTIONS
from distmfcc.engines.gpu.tiling import tiling_for
from distmfcc.presets import PRESETS
from tests import fuzz
from tests.bench import Bench, assert_match_oracle, recipe_of
from tests.host.device import HostDevice
from tests.support import options_of, speech
from tests.test_engines import USUAL_RATES, VARIANTS, log_spectrogram_of

RECIPES = {
    **{f"mfcc-12 at {rate}": recipe_of({}, rate) for rate in USUAL_RATES},
    **{name: recipe_of(changes) for name, changes in VARIANTS.items()},
    **{name: recipe_of(options_of(name)) for name in PRESETS},
    **{f"spectrogram of {size}": recipe_of(log_spectrogram_of(size)) for size in (90, 7290)},
}


def compile_with_nvrtc(source, architecture):
    """Returns the log, which lists each kernel's resources."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    options = [*COMPILER_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v", "--no-cache"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    [status] = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    return log.decode()


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_nvrtc_compiles_without_warnings(recipe, architecture):
    for source in (features_source(recipe), rows_source(recipe)):
        assert "warning" not in compile_with_nvrtc(source, architecture)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize(
    "source",
    [
        prepare_source(recipe_of({"dither_lsb": 1})),
        checksum_source(),
        decoding.decode_source(),
        encode_source(80),
        encode_source(257),
    ],
    ids=["prepare", "checksum", "decode", "encode", "encode wide rows"],
)
def test_nvrtc_compiles_the_other_kernels_without_warnings_or_a_stack(source, architecture):
    log = compile_with_nvrtc(source, architecture)
    assert "warning" not in log
    assert set(re.findall(r"(\d+) bytes stack frame", log)) == {"0"}


def test_every_fft_size_has_a_block_that_any_card_can_run():
    for size in FFT_SIZES:
        tiling = tiling_for(recipe_of(log_spectrogram_of(size) | {"kind": "log-mel"}))
        assert 2 * math.prod(tiling.radices) == size
        assert tiling.threads * tiling.blocks_per_sm <= 1024


def test_the_default_kernel_keeps_its_arrays_in_registers():
    log = compile_with_nvrtc(features_source(recipe_of({})), "sm_90")
    assert set(re.findall(r"(\d+) bytes stack frame", log)) == {"0"}


PLANTED_BUGS = {
    "a read past the clip": ("+ i < count", "+ i <= count", "AddressSan"),
    "a write past the rows": ("if (frame >= frames)", "if (frame >= 16)", "AddressSan"),
    "a missing barrier": ("__syncthreads();  // the spectrum", "//", "<= 0.02"),
    "unwritten shared memory": ("if (wanted(step)) samples", "if (step) samples", r"\(nan\)"),
}


@pytest.mark.parametrize(("right", "wrong", "symptom"), PLANTED_BUGS.values(), ids=PLANTED_BUGS)
def test_the_host_runner_catches(host_device, right, wrong, symptom):
    class BuggyDevice(HostDevice):
        def compile(self, source, names):
            return super().compile(source.replace(right, wrong), names)

    assert right in features_source(recipe_of({}))
    bench = Bench.on(BuggyDevice(host_device.build_folder))
    with pytest.raises((AssertionError, RuntimeError), match=symptom):
        assert_match_oracle(bench, [speech(9001)])


def test_the_fuzzer_catches_a_read_into_the_next_file(host_device, tmp_path, monkeypatch):
    right, source = "++taken_ < word_count_", decoding.decode_source
    assert right in source()
    monkeypatch.setattr(
        decoding,
        "decode_source",
        lambda **changes: source(**changes).replace(right, "++taken_ <= word_count_"),
    )
    with pytest.raises(RuntimeError, match="heap-buffer-overflow"):
        fuzz.fuzz(200, seed=0, folder=tmp_path)
