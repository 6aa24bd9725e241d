"""A stand-in for a GPU that runs the unmodified kernels on the host, under ASan and UBSan."""

import fcntl
import hashlib
import subprocess
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
FLAGS = [
    "-std=c++20",
    "-O0",
    "-fno-strict-aliasing",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
]


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(done.stderr[:4000])


@contextmanager
def turn_at(path):
    """Test processes share what they build."""
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class HostStream:
    """Work waits until `wait`, as it may on a GPU, so a buffer reused too early gives an error."""

    def __init__(self):
        self.queue = []

    active = nullcontext

    def upload(self, target, source):
        assert target.shape == source.shape
        self.queue.append(lambda: np.copyto(target, source))

    download = upload

    def launch(self, kernel, blocks, threads, arguments):
        assert 0 < blocks < 2**31
        assert 0 < threads <= 1024
        arguments = [np.array([each]) if type(each) is int else each for each in arguments]
        self.queue.append(lambda: self._execute(kernel, blocks, threads, arguments))

    def record(self, queue_work):
        assert not self.queue
        queue_work()
        recorded, self.queue = self.queue, []
        return lambda: self.queue.extend(recorded)

    def wait(self):
        while self.queue:
            self.queue.pop(0)()

    @staticmethod
    def _execute(kernel, blocks, threads, arguments):
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(scratch, str(i)) for i in range(len(arguments))]
            for file, argument in zip(files, arguments, strict=True):
                argument.tofile(file)
            environment = {"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"}
            run([*kernel, str(blocks), str(threads), *files], env=environment)
            for file, argument in zip(files, arguments, strict=True):
                argument[:] = np.fromfile(file, argument.dtype)


class HostDevice:
    def __init__(self, build_folder):
        self.build_folder = build_folder

    def compile(self, source, names):
        program = self.build_folder / hashlib.sha256(source.encode()).hexdigest()
        with turn_at(program):
            if not program.exists():
                each = " ".join(f"ACTION({name})" for name in names)
                whole = f'{source}\n#define FOR_EACH_KERNEL(ACTION) {each}\n#include "runner.h"\n'
                with turn_at(header := self.build_folder / "all.h"):
                    headers = ["-I", HERE, "-include", self._precompiled(header)]
                run(["g++", *FLAGS, *headers, "-x", "c++", "-", "-o", program], input=whole)
        return [(program, name) for name in names]

    def _precompiled(self, header):
        """The standard library takes longer to compile than a kernel."""
        if not header.exists():
            names = (
                "cstdio",
                "cstdlib",
                "cstring",
                "filesystem",
                "memory",
                "vector",
                HERE / "cuda.h",
            )
            header.write_text("".join(f'#include "{name}"\n' for name in names))
            run(["g++", *FLAGS, "-x", "c++-header", header])
        return header

    def allocate(self, size):
        return np.full(size, 0xFF, np.uint8)  # NaNs, to expose output that was never written

    allocate_pinned = allocate

    def pin(self, shared):
        pass

    def new_stream(self):
        return HostStream()

    def is_out_of_memory(self, error):
        return isinstance(error, MemoryError)

    def lasting_fault(self, error):
        return None

    mark = nullcontext
