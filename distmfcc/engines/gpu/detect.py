"""Which GPUs there are, and whether the installed packages can use them. CuPy is not imported."""

import ctypes
import functools
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec

from distmfcc.basics.importing import install_command, pip_command
from distmfcc.errors import JobError

_NO_DEVICE, _STUB_LIBRARY = 100, 34  # CUresult
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute
_OLDEST_FOR_CUDA_13 = (7, 5)


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: int
    capability: tuple[int, int]


@dataclass(frozen=True)
class Driver:
    """What the NVIDIA driver shows to this process."""

    cuda_version: tuple[int, int] | None = None
    """The newest CUDA that it runs, or None if there is no driver."""
    gpus: tuple[Gpu, ...] = ()
    error: int = 0


@functools.cache
def find_driver() -> Driver:
    """It starts the driver, which takes a good part of a second."""
    if not (cuda := _library()):
        return Driver()
    number = ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(number))
    version = (number.value // 1000, number.value % 1000 // 10)
    error = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(number))
    if error:
        return Driver(version, error=0 if error in (_NO_DEVICE, _STUB_LIBRARY) else error)
    return Driver(version, tuple(_describe(cuda, ordinal) for ordinal in range(number.value)))


def likely_device(wanted: str) -> str:
    """What `choose_device` will probably say, without waiting for the driver."""
    return "gpu" if wanted != "cpu" and _library() and find_spec("cupy") else "cpu"


def create_context() -> None:
    """On the first GPU, without the GIL. CuPy then finds it ready, or meets the error itself."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    if (cuda := _library()) and not cuda.cuDeviceGet(ctypes.byref(device), 0):
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)


def obstacle(driver: Driver, for_cluster: bool = False) -> str | None:
    """Why GPUs that are present cannot be used, and the way out."""
    if driver.error:
        return f"The NVIDIA driver does not start (CUDA error {driver.error}). Check `nvidia-smi`."
    if not driver.gpus or not driver.cuda_version:
        return None
    name, major = driver.gpus[0].name, driver.cuda_version[0]
    if major < 12:
        return f"{name} has a driver for CUDA {major}. Upgrade it to one for CUDA 12 or 13."
    runs_13 = major >= 13 and all(gpu.capability >= _OLDEST_FOR_CUDA_13 for gpu in driver.gpus)
    install = install_command("cuda13" if runs_13 else "cuda12")
    if not runs_13 and installed_version("cupy-cuda13x"):
        return (
            f"{name} or its driver is too old for CuPy's CUDA 13 build. "
            f"To use it: {pip_command()} uninstall cupy-cuda13x && {install}"
        )
    for module, package in [("cupy", "CuPy")] + [("dask_cuda", "dask-cuda")] * for_cluster:
        if find_spec(module) is None:
            return f"{name} cannot be used without {package}. To use it: {install}"
    return None


def choose_device(wanted: str, for_cluster: bool = False) -> tuple[str, str | None]:
    """ "gpu" or "cpu" on this machine, and why a GPU that is present goes unused."""
    if wanted == "cpu":
        return "cpu", None
    driver = find_driver()
    problem = obstacle(driver, for_cluster)
    if driver.gpus and not problem:
        return "gpu", None
    if wanted == "gpu":
        problem = (
            problem or "No NVIDIA GPU is visible; check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
        )
        raise JobError(f"The device is gpu, but none can be used; cpu works anywhere. {problem}")
    return "cpu", problem


def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _describe(cuda: ctypes.CDLL, ordinal: int) -> Gpu:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return Gpu(name.value.decode(), memory.value, (major.value, minor.value))


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
