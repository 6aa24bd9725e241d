"""The batches of the bucketing sampler, which need no PyTorch."""

import itertools
import json
import tracemalloc

import numpy as np
import pytest

from distmfcc import JobError
from distmfcc.integrations.sampling import BucketBatches

SHAPES = {
    "read": lambda random, n: np.where(
        random.random(n) < 0.75, random.uniform(1200, 1650, n), random.uniform(150, 1200, n)
    ),
    "talk": lambda random, n: random.lognormal(5.5, 0.9, n).clip(1, 3500),
    "even": lambda random, n: random.uniform(1, 3500, n),
    "same": lambda _, n: np.full(n, 98),
    "two": lambda random, n: random.choice([3, 3000], n),
}


def lengths_of(shape, count, seed=0):
    return SHAPES[shape](np.random.default_rng(seed), count).astype(np.int64)


def ranks_of(lengths, max_frames, world_size, **options):
    return [
        BucketBatches(lengths, max_frames, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def cost(lengths, batch):
    return len(batch) * lengths[batch].max()


@pytest.mark.parametrize("seed", range(4))
def test_every_epoch_keeps_every_promise(seed):
    random = np.random.default_rng(seed)
    for _ in range(50):
        lengths = lengths_of(random.choice(list(SHAPES)), int(700 ** random.random()), seed)
        max_frames = int(lengths.max() * 40 ** random.random())
        max_clips, padding = random.choice([None, 1, 5, 32]), random.choice([0, 0.1, 0.1, 0.4, 1])
        options = {"max_clips": max_clips, "max_padding": padding, "seed": seed}
        samplers = ranks_of(lengths, max_frames, random.choice([1, 2, 3, 8]), **options)
        for _epoch in range(2):
            ranks = [list(sampler) for sampler in samplers]
            assert len({*map(len, ranks), *map(len, samplers)}) == 1
            batches = [batch for rank in ranks for batch in rank]
            clips = np.concatenate(batches)
            assert set(clips) == set(range(len(lengths)))
            assert len(clips) == len(lengths) + samplers[0].repeated
            assert samplers[0].repeated < len(samplers)
            assert max(map(len, batches)) <= (1 if samplers[0].repeated else max_clips or np.inf)
            costs = [cost(lengths, batch) for batch in batches]
            assert max(costs) <= max_frames
            assert sum(costs) - lengths[clips].sum() <= padding * sum(costs)


@pytest.mark.parametrize("shape", ["read", "talk", "even"])
@pytest.mark.parametrize(("count", "least_filled"), [(100, 0.1), (2000, 0.7), (50_000, 0.93)])
def test_padding_is_small_and_batches_fill_up_as_clips_allow(shape, count, least_filled):
    lengths = lengths_of(shape, count)
    costs = [cost(lengths, batch) for batch in BucketBatches(lengths, 20_000)]
    assert lengths.sum() > 0.9 * sum(costs)
    assert np.mean(costs) > least_filled * 20_000


def test_ranks_have_like_work_in_each_step():
    lengths = lengths_of("talk", 20_000)
    steps = list(zip(*ranks_of(lengths, 20_000, 8), strict=True))
    costs = np.array([[cost(lengths, batch) for batch in step] for step in steps])
    longest = np.array([[lengths[batch].max() for batch in step] for step in steps])
    assert costs.mean() > 0.97 * costs.max(axis=1).mean()
    assert np.median(longest.min(axis=1) / longest.max(axis=1)) > 0.85


def test_epochs_and_seeds_change_who_meets_whom():
    lengths = lengths_of("read", 2000)
    sampler = BucketBatches(lengths, 20_000)
    first, second = list(sampler), list(sampler)
    for other in (second, list(BucketBatches(lengths, 20_000, seed=1))):
        assert len(set(map(frozenset, first)) & set(map(frozenset, other))) < len(first) / 20
    sampler.set_epoch(0)
    assert list(sampler) == list(sampler) == first
    sampler.set_epoch(1)
    assert list(sampler) == second


def test_only_a_loop_that_draws_is_an_epoch():
    sampler = BucketBatches(lengths_of("read", 200), 5000)
    iter(sampler)
    next(iter(sampler))
    assert sampler.epoch == 0
    next(iter(sampler))
    assert sampler.epoch == 1


def test_without_shuffling_the_order_is_fixed():
    sampler = BucketBatches([5, 100, 5, 99, 100, 5], 200, shuffle=False)
    assert list(sampler) == list(sampler) == [[1, 3], [4], [0, 2, 5]]


def prefetching(sampler, ahead=4):
    """Draws as a DataLoader with workers does."""
    batches = iter(sampler)
    waiting = list(itertools.islice(batches, ahead))

    def give():
        while waiting:
            waiting.extend(itertools.islice(batches, 1))
            yield waiting.pop(0)

    return give()


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_run_stopped_at_every_step_sees_the_same_batches(sets_epoch):
    lengths = lengths_of("talk", 60)
    whole = BucketBatches(lengths, 4000, rank=1, world_size=2)
    expected = [batch for _ in range(3) for batch in whole]
    seen, state = [], None

    def go_on(sampler):
        for epoch in range(sampler.epoch, 3):
            if sets_epoch:
                sampler.set_epoch(epoch)
            for batch in sampler.track(prefetching(sampler)):
                return batch, json.loads(json.dumps(sampler.state_dict()))

    for _ in expected:
        # Rank 0 saves for all.
        samplers = ranks_of(lengths, 4000, 2)
        for sampler in samplers if state else ():
            sampler.load_state_dict(state)
        (_, state), (batch, _) = map(go_on, samplers)
        seen.append(batch)
    assert seen == expected


def test_a_state_counts_what_was_drawn_or_what_it_is_told():
    lengths = lengths_of("read", 100)
    sampler, resumed = (BucketBatches(lengths, 5000) for _ in range(2))
    first, second = list(resumed), list(resumed)
    batches = iter(sampler)
    list(itertools.islice(batches, 5))
    for state, rest in [(sampler.state_dict(), first[5:]), (sampler.state_dict(2), first[2:])]:
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert [list(resumed), list(resumed)] == [rest, second]
    with pytest.raises(JobError, match="drawn 5 batches, not 6"):
        sampler.state_dict(6)
    list(batches)
    resumed.load_state_dict(sampler.state_dict())
    assert list(resumed) == second


@pytest.mark.parametrize(
    "change",
    [
        {"max_frames": 101},
        {"max_clips": 2},
        {"max_padding": 0.2},
        {"seed": 1},
        {"shuffle": False},
        {"world_size": 2},
        {"lengths": [7, 9, 8]},
        {"id_at": "other {}".format},
    ],
)
def test_a_state_from_other_settings_is_refused(change):
    settings = {"lengths": [7, 8, 9], "max_frames": 100}
    [name] = change
    named = "clips" if name in ("lengths", "id_at") else name
    with pytest.raises(JobError, match=f"saved with {named}="):
        BucketBatches(**settings | change).load_state_dict(BucketBatches(**settings).state_dict())


def test_long_clips_are_refused_or_alone_and_empty_ones_left_out():
    with pytest.raises(JobError, match=r"too few for 2 of the clips; the longest, c3, has 900"):
        BucketBatches([10, 101, 10, 900], 100, id_at="c{}".format)
    alone = BucketBatches([10, 101, 10, 900, 100], 100, too_long="alone")
    assert sorted(map(sorted, alone)) == [[0, 2], [1], [3], [4]]
    with pytest.warns(UserWarning, match="no frames: 2, first 1"):
        assert list(BucketBatches([4, 0, 4, 0], 100, shuffle=False)) == [[0, 2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": []}, "clips: there is no clip"),
        ({"lengths": [0, 0]}, "clips: there is no clip"),
        ({"lengths": [1.5]}, "clips: these are not lengths"),
        ({"lengths": [3, -1]}, "clips: these are not lengths"),
        ({"max_frames": 2.5}, "max_frames: 2.5"),
        ({"max_clips": 0}, "max_clips: 0"),
        ({"max_padding": 10}, "max_padding: 10"),
        ({"seed": -1}, "seed: -1"),
        ({"rank": 1}, "rank: there is no rank 1"),
        ({"too_long": "drop"}, "too_long: 'drop'"),
    ],
)
def test_bad_settings_are_named(change, message):
    with pytest.raises(JobError, match=message):
        BucketBatches(**{"lengths": [1], "max_frames": 100} | change)


def test_a_clip_takes_a_few_bytes():
    lengths = lengths_of("read", 300_000)
    list(BucketBatches([1], 1))
    tracemalloc.start()
    try:
        batches = iter(BucketBatches(lengths, 20_000))
        next(batches)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 12 * len(lengths)
    assert peak < 20 * len(lengths)


def test_a_loop_is_tracked_through_a_wrapper_that_starts_it_late():
    sampler = BucketBatches(lengths_of("read", 100), 5000)

    def wrapper():
        yield from prefetching(sampler)

    for epoch in range(2):
        for used, _ in enumerate(sampler.track(wrapper()), 1):
            state = sampler.state_dict()
            assert (state["epoch"], state["batch"]) == (epoch, used)
