"""The processes that decode on the CPU, and files that crash or hang them."""

import os
import signal
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

import distmfcc
from distmfcc import RunCancelled, RunError
from distmfcc.planning import resources
from distmfcc.processes import forks
from distmfcc.routes import decoder_process, dispatch, mishaps
from distmfcc.routes.pulse import Pulse
from tests.bad_reads import bad_reads, spoil, times_met  # noqa: F401
from tests.processes import is_alive, wait_for
from tests.servers import WebServer
from tests.support import (
    assert_holds,
    assert_same_bits,
    assert_same_stores,
    encode,
    put,
    python_environment,
    run_job,
    run_python,
    speech,
    write_corpus,
)
from tests.test_segments import BOUNDS, LONG, STEREO, kaldi_folder

pytestmark = pytest.mark.usefixtures("bad_reads")

CLIP = speech(4000)
IMPATIENT = {"hang_seconds": 1}
SCRIPT = (
    "import sys, distmfcc\n"
    "options = {'allow_commands': True, 'cluster': {'device': 'cpu', 'hang_seconds': %d}}\n"
    "job = distmfcc.Job(input=sys.argv[1], output=sys.argv[2], **options)\n"
    "print(distmfcc.submit(job).result().failures)"
)


@pytest.fixture
def as_beside_a_gpu(monkeypatch):
    """Small lots go to a pool of their own."""
    start = resources.Pools.start
    monkeypatch.setattr(resources.Pools, "start", lambda *given: start(*given[:2], "gpu"))
    monkeypatch.setattr(dispatch, "_WORTH_DIVIDING", 0)
    monkeypatch.setattr(dispatch, "_LOT_BYTES", 200_000)


def server():
    return psutil.Process(forks.DECODERS._running[0].pid)


def commands(folder, **lines):
    """Each ends by printing `CLIP`."""
    audio = put(folder / "a.wav", encode(CLIP))
    text = "".join(f"{name} {line}; cat {audio} |\n" for name, line in lines.items())
    return put(folder / "wav.scp", text.encode())


def start(listed, **cluster):
    options = {"allow_commands": True, "cluster": {"device": "cpu"} | cluster}
    return distmfcc.submit(distmfcc.Job(input=listed, output=listed.parent / "out", **options))


def sleepers(parent):
    with suppress(psutil.NoSuchProcess):
        return [each for each in parent.children(recursive=True) if each.name() == "sleep"]


@pytest.mark.parametrize("batch_mib", [0.02, 0.3, 16])
def test_lots_and_batches_do_not_change_the_store(tmp_path, device, request, batch_mib):
    mp3 = encode(LONG, "MP3", "MPEG_LAYER_III")
    contents = {
        "a.mp3": mp3,
        "b.ogg": encode(STEREO, "OGG", "VORBIS"),
        "cut.mp3": mp3[:-3000],
        "d.sph": encode(STEREO, "NIST"),
        "empty.mp3": b"",
    }
    parts = enumerate([*BOUNDS, (0, -1), (5, -1)])
    segments = [(f"{name}-{i}", name, *bounds) for i, bounds in parts for name in contents]
    folder = kaldi_folder(tmp_path / "data", contents, segments)
    options = {"audio": {"channel": "each", "speeds": [1, 0.9]}}
    _, expected = run_job(folder, tmp_path / "usual", cluster={"device": device}, **options)
    request.getfixturevalue("as_beside_a_gpu")
    cluster = {"device": device, "threads": 2, "batch_mib": batch_mib}
    _, store = run_job(folder, tmp_path / "in lots", cluster=cluster, **options)

    assert (store.ids, store.failures) == (expected.ids, expected.failures)
    assert (len(store), len(store.failures)) == (7 * 5 * 2, 14)
    assert_same_bits(np.concatenate(list(store)), np.concatenate(list(expected)))
    wait_for(lambda: not server().children())


@pytest.mark.parametrize("is_in_lots", [False, True])
def test_files_that_crash_or_hang_fail_alone(tmp_path, request, is_in_lots):
    if is_in_lots:
        request.getfixturevalue("as_beside_a_gpu")
    corpus = write_corpus(tmp_path / "in", 40)
    ids = list(corpus)
    faults = {
        ids[0]: ("segfault", 0, "its decoder crashed (Segmentation fault)"),
        ids[7]: ("signal", signal.SIGABRT, "its decoder crashed (Aborted)"),
        ids[8]: ("signal", signal.SIGKILL, "its decoder was killed, perhaps for lack of memory"),
        ids[20]: ("exit", 3, "its decoder ended with status 3"),
        ids[39]: ("hang", 0, "its decoder hung, with no progress for 1 s"),
    }
    for name, (kind, number, _) in faults.items():
        spoil(tmp_path / "in" / name, kind, number)
    _, store = run_job(tmp_path / "in", tmp_path / "out", cluster=IMPATIENT)
    assert {name: why.partition(". ")[0] for name, why in store.failures.items()} == {
        name: reason for name, (_, _, reason) in faults.items()
    }
    assert_holds(store, {name: corpus[name] for name in ids if name not in faults})
    wait_for(lambda: not server().children())


def test_a_few_files_beside_a_gpu_are_isolated_too(tmp_path, engine_place, run_on):
    corpus = write_corpus(tmp_path / "in", 3)
    spoil(put(tmp_path / "in/bad.mp3", encode(CLIP, "MP3", "MPEG_LAYER_III")), "segfault")
    _, store = run_on(engine_place, tmp_path / "in", tmp_path / "out")
    assert store.ids == list(corpus)
    assert "crashed" in store.failures["bad.mp3"]


@pytest.mark.parametrize("batch_mib", [0.05, 16])
def test_a_crash_midway_fails_the_same_clips_whatever_the_batches(tmp_path, batch_mib):
    samples = speech(800_000)
    parts = [(0, 9000), (100_000, 160_000), (500_000, 700_000), (750_000, 760_000)]
    segments = [(f"{name}{i}", name, *part) for name in "ab" for i, part in enumerate(parts)]
    folder = kaldi_folder(tmp_path / "data", dict.fromkeys("ab", encode(samples)), segments)
    first = (folder / "wav.scp").read_text().split()[1]
    spoil(folder / first, "segfault", offset=1_000_000)
    _, store = run_job(folder, tmp_path / "out", cluster={"batch_mib": batch_mib})
    assert list(store.failures) == ["a2", "a3"]
    good = [each for each in segments if each[0] not in store.failures]
    assert_holds(store, {name: samples[start:end] for name, _, start, end in good})


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_a_signal_from_outside_costs_no_clip(tmp_path, monkeypatch, number):
    monkeypatch.setattr("distmfcc.routes.cpu.reason_for_loss", lambda *_: pytest.fail("blamed"))
    corpus = write_corpus(tmp_path / "in", 5)
    victim = tmp_path / "in" / list(corpus)[2]
    spoil(victim, "signal", number, times=1)
    assert_holds(run_job(tmp_path / "in", tmp_path / "out", cluster=IMPATIENT)[1], corpus)
    assert times_met(victim) > 1


@pytest.mark.parametrize("victims", ["idle decoders", "server"])
def test_others_may_die_too(tmp_path, monkeypatch, victims):
    steps, killed = decoder_process.DecoderProcess.steps, []

    def kill_first(decoder, *given):
        if not (decoder.is_new or killed):
            killed.extend([server()] if victims == "server" else server().children())
            for process in killed:
                process.kill()
        return steps(decoder, *given)

    monkeypatch.setattr(decoder_process.DecoderProcess, "steps", kill_first)
    corpus = write_corpus(tmp_path / "in", 8)
    cluster = {"threads": 1, "batch_mib": 0.1}
    assert_holds(run_job(tmp_path / "in", tmp_path / "out", cluster=cluster)[1], corpus)
    assert killed


def test_slow_files_and_commands_are_no_hang_but_a_silent_one_is(tmp_path):
    listed = commands(
        tmp_path, busy="for i in {1..30}; do sleep 0.05; echo >&2; done", idle="sleep 654"
    )
    slow = put(tmp_path / "slow.wav", encode(CLIP))
    spoil(slow, "slow", 256)
    listed.write_text(f"{listed.read_text()}slow {slow}\n")
    run = start(listed, threads=3, **IMPATIENT)
    [(name, reason)] = run.result(60).failures.items()
    assert (name, reason.partition(",")[0]) == ("idle", "its command or decoder hung")
    assert_holds(distmfcc.open(tmp_path / "out"), {"busy": CLIP, "slow": CLIP})
    assert times_met(slow) > 30


def test_waiting_for_the_worker_to_download_is_no_hang(tmp_path, monkeypatch):
    read, ranges = decoder_process.read_range, []

    def read_slowly(*wanted):
        time.sleep(0 if ranges else 1.5)
        ranges.append(wanted)
        return read(*wanted)

    monkeypatch.setattr(decoder_process, "read_range", read_slowly)
    with WebServer().running() as web:
        web.files["/a.wav"] = encode(LONG)
        cluster = IMPATIENT | {"batch_mib": 0.05}  # too small for the file to be fetched whole
        _, store = run_job(f"{web.url}/a.wav", tmp_path / "out", cluster=cluster)
    assert_same_bits(store[0], distmfcc.extract(LONG, 16_000, device="cpu"))
    assert len(set(ranges)) == len(ranges) > 0


def test_reading_in_circles_is_no_progress():
    pulse = Pulse()
    on_read = pulse.for_reads(1 << 20)
    for _ in range(1000):
        on_read(1 << 20)
    assert 16 <= pulse.beats < 50


def test_a_suspended_job_goes_on(tmp_path):
    listed = commands(
        tmp_path,
        a=f"echo >> {tmp_path}/runs; until test -e {tmp_path}/go; do sleep 0.02; echo >&2; done",
    )
    command = [sys.executable, "-c", SCRIPT % 1, listed, tmp_path / "out"]
    with psutil.Popen(command, env=python_environment()) as process:
        wait_for((tmp_path / "runs").exists)
        os.kill(process.pid, signal.SIGSTOP)
        family = process.children(recursive=True)
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for each in family:
                with suppress(psutil.NoSuchProcess):
                    each.send_signal(number)
            if number == signal.SIGSTOP:  # for longer than a hang, and the worker wakes first
                with suppress(psutil.TimeoutExpired):
                    process.wait(1.5)
                process.resume()
        put(tmp_path / "go", b"")
    assert_holds(distmfcc.open(tmp_path / "out"), {"a": CLIP})
    assert (tmp_path / "runs").read_text() == "\n"


def test_many_losses_stop_the_run_unless_a_good_file_still_decodes(tmp_path, monkeypatch):
    monkeypatch.setattr(mishaps, "_MOST_CRASHES", 3)
    for name in "bcdefghi":
        spoil(put(tmp_path / f"in/{name}.wav", encode(CLIP)), "segfault")
    with pytest.raises(RunError, match=r"3 decoders in a row .* crashed \(Segm.*, at d\.wav"):
        run_job(tmp_path / "in", tmp_path / "none", cluster={"threads": 1})
    put(tmp_path / "in/a.wav", encode(CLIP))
    _, store = run_job(tmp_path / "in", tmp_path / "out", cluster={"threads": 1})
    assert (store.ids, len(store.failures)) == (["a.wav"], 8)
    put(tmp_path / "in/z.wav", encode(CLIP))
    assert len(run_job(tmp_path / "in", tmp_path / "out")[1]) == 2, "known failures do not count"
    assert len(run_job(tmp_path / "in", tmp_path / "out")[1].failures) == 8
    (tmp_path / "in/a.wav").unlink()
    _, store = run_job(tmp_path / "in", tmp_path / "none", cluster={"threads": 1}, allow_failures=8)
    assert store.ids == ["z.wav"]


@pytest.mark.parametrize(
    ("library", "cause"),
    [
        ("raise OSError('no libsndfile')", "OSError: no libsndfile"),
        ("import os; os._exit(1)", "died"),
    ],
)
def test_decoders_that_cannot_start_stop_the_run(tmp_path, monkeypatch, library, cause):
    write_corpus(tmp_path / "in", 1)
    put(tmp_path / "broken/soundfile.py", library.encode())
    monkeypatch.setattr("distmfcc.routes.cpu._MOST_FALSE_STARTS", 2)
    monkeypatch.syspath_prepend(tmp_path / "broken")
    forks.DECODERS.stop()
    try:
        with pytest.raises(RunError, match=f"decode audio cannot start: .*{cause}"):
            run_job(tmp_path / "in", tmp_path / "out")
    finally:
        forks.DECODERS.stop()


def test_each_job_has_its_own_folder_and_environment(tmp_path, monkeypatch):
    servers = []
    for name in "ab":
        listed = commands(tmp_path / name, clip='echo "$WORD" > seen')
        monkeypatch.chdir(listed.parent)
        monkeypatch.setenv("WORD", name)
        assert start(listed).result(60).ok
        assert (listed.parent / "seen").read_text() == f"{name}\n"
        servers.append(server())
    assert servers[0] == servers[1]


def test_a_fork_of_the_caller_has_its_own_server_and_spares_ours():
    code = (
        "import os, sys; from distmfcc.processes.forks import DECODERS as server\n"
        "def pid(): server.start(); return server._running[0].pid\n"
        "first = pid()\n"
        "if not os.fork(): sys.exit(pid() == first)\n"
        "print(os.wait()[1], pid() == first)"
    )
    done = run_python("-c", code)
    assert (done.stdout, done.stderr) == ("0 True\n", "")


FROM_A_FORK_SERVER = """
import multiprocessing, sys, psutil
from distmfcc.processes.forks import DECODERS
from tests.support import run_job

def work():
    [server] = psutil.Process().children()
    clips = run_job(sys.argv[1], sys.argv[2])[0].clips
    print(clips, psutil.Process().children() == [server], server.pid)

DECODERS.start_in_new_processes()
if __name__ == "__main__":
    multiprocessing.get_context("forkserver").Process(target=work).start()
"""


def test_a_worker_from_a_fork_server_has_its_server_from_the_start(tmp_path):
    source = put(tmp_path / "a.mp3", encode(CLIP, "MP3", "MPEG_LAYER_III"))
    script = put(tmp_path / "script.py", FROM_A_FORK_SERVER.encode())
    done = run_python(script, source, tmp_path / "out")
    assert done.stdout.split()[:2] == ["1", "True"], done.stderr
    with suppress(psutil.NoSuchProcess):
        left = psutil.Process(int(done.stdout.split()[2]))
        wait_for(lambda: not is_alive(left))


def test_cancelling_stops_a_command_and_a_hung_decoder(tmp_path):
    listed = commands(tmp_path, a="timeout 654 sleep 654")
    spoil(hung := put(tmp_path / "hung.wav", encode(speech(999_999))), "hang")
    listed.write_text(f"{listed.read_text()}b {hung}\n")
    run = start(listed, threads=2)
    wait_for(lambda: times_met(hung) and sleepers(server()))
    family = server().children(recursive=True)
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result(timeout=30)
    wait_for(lambda: not any(map(is_alive, family)))


def test_a_killed_worker_leaves_no_decoder_or_command(tmp_path):
    listed = commands(tmp_path, a="sleep 654")
    spoil(hung := put(tmp_path / "hung.wav", encode(speech(999_999))), "hang")
    listed.write_text(f"{listed.read_text()}b {hung}\n")
    script = SCRIPT.replace("'cpu'", "'cpu', 'threads': 2") % 600
    command = [sys.executable, "-c", script, listed, tmp_path / "out"]
    with psutil.Popen(command, env=python_environment()) as process:
        try:
            wait_for(lambda: times_met(hung) and sleepers(process))
            family = process.children(recursive=True)
        finally:
            process.kill()
    wait_for(lambda: not any(map(is_alive, family)))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_with_many_threads_the_decoders_compute_the_same_bits(audio, tmp_path, monkeypatch, dtype):
    write_corpus(audio, 12)
    options = {"features": {"preset": "mfcc-39", "dither_lsb": 1}, "store": {"dtype": dtype}}
    options |= {"audio": {"speeds": [0.9, 1]}, "cluster": {"device": "cpu", "threads": 5}}
    _, expected = run_job(audio, tmp_path / "here", **options)

    asked, compute = [], decoder_process.DecoderProcess.compute

    def kill_the_first(decoder, *rest):
        asked.append(decoder)
        if asked[0] is decoder:
            os.kill(decoder._fork._pid, signal.SIGKILL)
        return compute(decoder, *rest)

    monkeypatch.setattr(resources, "_WORTH_AN_ENGINE", 0)
    monkeypatch.setattr(decoder_process.DecoderProcess, "compute", kill_the_first)
    report, store = run_job(audio, tmp_path / "there", **options)
    assert len(asked) > 5
    assert not report.failures
    server = psutil.Process(forks.DECODERS._running[0].pid)
    assert any("llvmlite" in each.path for each in server.memory_maps())
    assert_same_stores(store, expected)
