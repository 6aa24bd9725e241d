"""How work and memory are divided."""

import numpy as np
import pytest

from distmfcc import JobError
from distmfcc.job import ClusterOptions
from distmfcc.planning import resources
from distmfcc.planning.resources import MIB, Share, memory_limits
from distmfcc.planning.tasks import costs, divide
from tests.support import local_files

GIB = 1024 * MIB


def files_of(sizes):
    return local_files("x" * len(sizes), np.array(sizes, np.int64))


@pytest.mark.parametrize("seed", range(20))
def test_tasks_cover_every_clip_once_and_are_balanced_by_size(seed):
    random = np.random.default_rng(seed)
    count, workers = int(10 ** random.uniform(0, 5)), int(random.integers(1, 20))
    files = files_of(np.sort(random.lognormal(12, 1.5, count)))
    parts, sample = divide(files, workers, largest_task=256 * MIB)
    assert np.sort(np.concatenate(parts)).tolist() == list(range(count))
    assert all(len(part) and (np.diff(part) > 0).all() for part in parts)
    cost = costs(files)
    runs = [part for at, part in enumerate(parts) if len(sample) > 1 or at not in sample]
    assert max(cost[part].sum() for part in runs) <= cost.sum() / len(runs) + cost.max()


@pytest.mark.parametrize(("size", "count", "tasks"), [(1000, 50_000, 1), (30 * MIB, 500, 10)])
def test_early_tasks_are_a_sample_of_the_whole_input(size, count, tasks):
    parts, sample = divide(files_of([size] * count), workers=2, largest_task=64 * MIB)
    assert sample == range(2, 2 + tasks)
    assert set(np.concatenate(parts[2 : 2 + tasks]) * 3 // count) == {0, 1, 2}


def test_every_worker_gets_a_task_even_of_a_small_job():
    assert len(divide(files_of([1000] * 30), workers=3, largest_task=64 * MIB)[0]) == 3


def test_a_16_gb_card_takes_the_full_batch_size():
    limits = memory_limits(ClusterOptions(), Share(16, 64 * GIB), gpu_free=14 * GIB)
    assert limits.batch_bytes == 128 * MIB


def test_a_job_in_this_process_keeps_to_its_containers_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_CONTAINER_LIMITS", [tmp_path / "none", tmp_path / "limit"])
    (tmp_path / "limit").write_text("max\n")
    assert Share.whole_host().memory > 256 * MIB
    (tmp_path / "limit").write_text(f"{256 * MIB}\n")
    assert Share.whole_host().memory == 256 * MIB


def test_defaults_shrink_with_free_memory_but_settings_are_refused():
    share = Share(16, 64 * GIB)
    limits = memory_limits(ClusterOptions(), share, gpu_free=480 * MIB)
    assert limits.batch_bytes == 5 * MIB
    with pytest.raises(JobError, match=r"480 MiB of GPU memory\. Lower it to 5, .*streams"):
        memory_limits(ClusterOptions(batch_mib=16), share, gpu_free=480 * MIB)
