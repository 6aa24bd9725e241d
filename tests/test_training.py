"""Items and crops, and with PyTorch the Dataset in real DataLoaders, and the example."""

import copy
import gc
import itertools
import multiprocessing
import pickle
import re
import shutil
import sys
import warnings

import numpy as np
import psutil
import pytest

from distmfcc import JobError
from distmfcc.integrations.items import ItemReader
from tests.support import ROOT, assert_same_bits, encode, put, run_job, run_python, speech

CLIPS, EMPTY, SHORT = 30, 4, 7
pytestmark = pytest.mark.filterwarnings("ignore:Leaving out", "ignore:This DataLoader will")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("training"), ["id,path,speaker,text"]
    for number in range(CLIPS):
        samples = {EMPTY: 100, SHORT: 1500}.get(number, 8000 + 100 * number)
        put(folder / f"{number}.wav", encode(speech(samples, 5000 * number)))
        rows.append(f"c{number},{number}.wav,{'zyx'[number % 3]},word {number}")
    manifest = put(folder / "clips.csv", "\n".join(rows).encode())
    store = run_job(manifest, folder / "out.zarr", features="kaldi-mfcc")[1]
    assert (len(store), store.lengths[EMPTY], store.lengths[SHORT]) == (CLIPS, 0, 7)
    return store


def test_items_have_their_features_and_columns(store):
    subset = store.subset(positions=[9, EMPTY, 2])
    reader = ItemReader(subset, ["text", "speaker"], speakers=["z", "unused", "x", "y"])
    features, fields = reader.read([-1, 0, 1], ())
    assert_same_bits(features, store.batch([2, 9, EMPTY]).features)
    assert fields == {
        "length": store.lengths[[2, 9, EMPTY]].tolist(),
        "position": [2, 0, 1],
        "id": ["c2", "c9", "c4"],
        "text": ["word 2", "word 9", "word 4"],
        "speaker": ["x", "z", "y"],
        "speaker_number": [2, 0, 3],
    }
    assert ItemReader(store.path, "speaker_number").speakers() == ["x", "y", "z"]
    with pytest.raises(IndexError):
        reader.read([3], ())


def test_crops_come_from_everywhere_in_a_clip(store):
    clip, frames = store[0], int(store.lengths[0]) - 5

    def starts(seed):
        crops = ItemReader(store, crop_frames=frames, seed=seed).read([0] * 80, range(80)).features
        windows = [clip[start : start + frames].tobytes() for start in range(6)]
        return [windows.index(crop.tobytes()) for crop in crops]

    assert set(starts(0)) == set(range(6))
    assert starts(0) == starts(0) != starts(1)


@pytest.mark.parametrize("positions", [[SHORT, EMPTY, SHORT], [SHORT, EMPTY, 0]])
def test_short_clips_are_repeated_or_kept(store, positions):
    reader = ItemReader(store, crop_frames=20)
    features, fields = reader.read(positions, range(3))
    assert fields["length"] == reader.lengths()[positions].tolist() == [20, 0, 20]
    assert_same_bits(features[0], np.tile(store[SHORT], (3, 1))[:20])
    assert not features[1].any()
    assert_same_bits(features[2], reader.read(positions[2:], [2]).features[0])

    reader = ItemReader(store, crop_frames=20, too_short="keep")
    features, fields = reader.read(positions, range(3))
    assert fields["length"] == reader.lengths()[positions].tolist()
    assert_same_bits(features[0, : fields["length"][0]], store[SHORT])
    assert not features[0, 7:].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["txt"]}, "has no 'txt'. Choose among: text, source, speaker"),
        ({"columns": ["length"]}, "has its own 'length'"),
        ({"speakers": ["x", "y"]}, "no number for the speaker 'z'"),
        ({"speakers": ["x", "y", "z", "x"]}, "twice"),
        ({"crop_frames": 0}, "crop_frames: 0"),
        ({"too_short": "pad"}, "too_short: 'pad'"),
    ],
)
def test_bad_options_are_named(store, options, message):
    with pytest.raises(JobError, match=message):
        ItemReader(store, **options)


def test_an_inputs_column_may_have_one_of_our_names(tmp_path):
    names = "source", "length", "position", "speaker_number"
    put(tmp_path / "a.wav", encode(speech(8000)))
    manifest = put(tmp_path / "m.csv", f"path,{','.join(names)}\na.wav,web,long,near,7".encode())
    store = run_job(manifest, tmp_path / "out.zarr")[1]
    wanted = ["store.source", *(f"input.{name}" for name in names)]
    fields = ItemReader(store, wanted).read([0], ()).fields
    assert [fields[name][0] for name in wanted] == [*store.sources, "web", "long", "near", "7"]
    assert (fields["length"], fields["position"]) == (store.lengths.tolist(), [0])
    for name in names:
        with pytest.raises(JobError, match=f"'input.{name}'"):
            ItemReader(store, [name])
    with pytest.raises(KeyError, match=r"'store\.source' or 'input\.source'"):
        store.values("source", [0])


def test_without_pytorch_the_error_says_what_to_install(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("distmfcc.integrations.torch")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'distmfcc\[torch\]'"):
        import distmfcc.integrations.torch  # noqa: F401


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def ours(torch):
    from distmfcc.integrations import torch as ours

    return ours


@pytest.fixture
def load(torch, ours):
    def loader(dataset, workers=0, **options):
        options = {"collate_fn": ours.collate, "num_workers": workers} | options
        return torch.utils.data.DataLoader(dataset, **options)

    return loader


def assert_is_from(store, batch, pad=0.0):
    expected = store.batch(batch["id"], pad=pad)
    assert_same_bits(batch["features"].cpu().numpy(), expected.features)
    assert batch["length"].tolist() == expected.lengths.tolist()


@pytest.mark.parametrize(("workers", "start"), [(0, None), (2, "fork"), (1, "spawn")])
def test_a_loader_gives_each_clip_once(store, torch, ours, load, workers, start):
    dataset = ours.StoreDataset(store.path, ["text", "speaker_number"])
    sampler = ours.BucketSampler(dataset, 200)
    batches = list(load(dataset, workers, batch_sampler=sampler, multiprocessing_context=start))
    assert len(batches) == len(sampler)
    for batch in batches:
        assert type(batch) is dict
        assert_is_from(store, batch)
        assert batch["text"] == [f"word {position}" for position in batch["position"]]
        assert torch.equal(batch["speaker_number"], 2 - batch["position"] % 3)
    positions = torch.cat([batch["position"] for batch in batches]).tolist()
    assert sorted([*positions, EMPTY]) == list(range(CLIPS))


@pytest.mark.parametrize("every", [1, 7])
def test_shared_memory_is_used_again_but_never_while_in_view(store, ours, load, every):
    def mapped():
        gc.collect()
        return {each.path for each in psutil.Process().memory_maps() if "/torch_" in each.path}

    before, kept, addresses = mapped(), [], set()
    for step, batch in enumerate(load(ours.StoreDataset(store), 1, sampler=[*range(CLIPS)] * 2)):
        assert_is_from(store, batch)
        addresses.add(batch["features"].data_ptr())
        if step % every == 0:
            kept.append((batch["id"][0], batch["features"][0, 1:].numpy()))
    assert all(np.array_equal(view, store[clip_id][1:]) for clip_id, view in kept)
    assert every == 1 or len(addresses) < 40
    assert mapped() - before
    del batch, kept
    assert not mapped() - before


@pytest.mark.parametrize("workers", [0, 1])
def test_subsets_and_concatenations(store, torch, ours, load, workers):
    data = torch.utils.data
    first = data.Subset(ours.StoreDataset(store), [20, EMPTY, 3])
    both = data.ConcatDataset([first, ours.StoreDataset(store.subset(positions=[8, 1]))])
    for dataset, ids in [(first, ["c20", "c4", "c3"]), (both, ["c20", "c4", "c3", "c8", "c1"])]:
        [batch] = load(dataset, workers, batch_size=8)
        assert batch["id"] == ids
        assert_is_from(store, batch)
    sampler = ours.BucketSampler(both, 110, shuffle=False)
    assert sorted(clip for batch in sampler for clip in batch) == [0, 2, 3, 4]
    with pytest.raises(JobError, match="the longest, c20,"):
        ours.BucketSampler(both, 60)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_collate_function_may_change_the_items(store, torch, ours, load, workers):
    def collate(items):
        fast = ours.collate(items, pad=-1.0)
        items.sort(key=lambda item: -item["length"])
        ordered = ours.collate(items, pad=-2.0)
        items[0]["features"] = items[0]["features"][:3] + 1
        return fast, ordered, ours.collate(items[:1]), items[1]["features"]

    [(fast, ordered, changed, one)] = load(
        ours.StoreDataset(store), workers, batch_sampler=[[1, 9, 5]], collate_fn=collate
    )
    assert ordered["id"] == ["c9", "c5", "c1"]
    assert_is_from(store, fast, pad=-1.0)
    assert_is_from(store, ordered, pad=-2.0)
    assert changed["length"].tolist() == [3]
    assert_same_bits(changed["features"][0].numpy(), store[9][:3] + 1)
    assert_same_bits(one.numpy(), store[5])


def test_crops_follow_the_epoch_whatever_the_workers(store, torch, ours, load):
    def epochs(workers, is_bucketed):
        dataset = ours.StoreDataset(store.subset(min_seconds=0.4), crop_frames=10)
        dataset = pickle.loads(pickle.dumps(copy.deepcopy(dataset)))
        options = {"batch_size": 8, "collate_fn": None}
        if is_bucketed:
            wrapped = torch.utils.data.Subset(dataset, range(len(dataset)))
            options = {"batch_sampler": ours.BucketSampler(wrapped, 80)}
        loader, crops = load(dataset, workers, persistent_workers=workers > 0, **options), []
        for _ in range(2):
            batches = list(loader)
            order = torch.cat([batch["position"] for batch in batches]).argsort()
            crops.append(torch.cat([batch["features"] for batch in batches])[order])
        if is_bucketed:
            dataset.set_epoch(0)
            assert torch.equal(dataset[5]["features"], crops[0][5])
        return torch.stack(crops)

    for is_bucketed in (False, True):
        crops = epochs(0, is_bucketed)
        assert crops.shape == (2, CLIPS - 2, 10, 13)
        assert (crops[0] != crops[1]).flatten(1).any(1).sum() > 20
        assert torch.equal(epochs(2, is_bucketed), crops)


def test_resuming_repeats_what_was_drawn_but_not_used(store, ours, load, monkeypatch):
    monkeypatch.delitem(sys.modules, "torchdata.stateful_dataloader", raising=False)
    dataset = ours.StoreDataset(store)
    whole, stopped, resumed = (ours.BucketSampler(dataset, 130) for _ in range(3))
    batches = stopped.track(load(dataset, 2, batch_sampler=stopped))
    seen = list(itertools.islice(batches, 3))
    resumed.load_state_dict(stopped.state_dict())
    seen += load(dataset, batch_sampler=resumed)
    assert [batch["position"].tolist() for batch in seen] == list(whole)

    batches = iter(load(dataset, 1, batch_sampler=stopped))
    with pytest.warns(UserWarning, match="may skip them"):
        stopped.state_dict()


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_torchdata_resumes_it(store, ours, workers, sets_epoch):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def run(state=None, first_epoch=0):
        dataset = ours.StoreDataset(store, crop_frames=10)
        sampler = ours.BucketSampler(dataset, 100)
        loader = stateful.StatefulDataLoader(
            dataset, batch_sampler=sampler, collate_fn=ours.collate, num_workers=workers
        )
        loader.load_state_dict(state or {})
        seen, stops = [], []
        for epoch in range(first_epoch, 2):
            if sets_epoch:
                sampler.set_epoch(epoch)
            for batch in loader:
                seen.append(batch["features"].numpy().tobytes())
                stops.append((len(seen), loader.state_dict(), epoch))
            stops.append((len(seen), loader.state_dict(), epoch + 1))
        return seen, stops

    expected, stops = run()
    for done, state, epoch in stops[:5]:
        assert run(state, epoch)[0] == expected[done:]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_subclass_gives_its_own_items(store, torch, ours, load, dtype):
    class Own(ours.StoreDataset):
        def __getitem__(self, position):
            features = (
                super().__getitem__(position)["features"].numpy()[::-1].astype(dtype, copy=False)
            )
            labels = {"tokens": torch.ones(position), "words": ["a"] * position, "note": None}
            return {"features": features, "label": position, "pair": np.ones(2), **labels}

    [batch] = load(torch.utils.data.Subset(Own(store), [1, 9]), batch_size=2)
    assert_same_bits(batch["features"][1].numpy(), store[9][::-1].astype(dtype))
    assert not batch["features"][0, store.lengths[1] :].any()
    assert (batch["label"].tolist(), batch["pair"].shape) == ([1, 9], (2, 2))
    assert [*map(len, batch["tokens"] + batch["words"]), *batch["note"]] == [1, 9, 1, 9, None, None]
    with pytest.raises(JobError, match="your own collate_fn"):
        ours.collate([(store[0], 1)])


def test_a_copy_has_attributes_of_its_own(store, ours):
    dataset = ours.StoreDataset(store)
    copy.copy(dataset).transform = None
    assert not hasattr(dataset, "transform")


def test_validation_within_an_epoch_leaves_its_crops_alone(store, torch, ours, load):
    dataset, data = ours.StoreDataset(store, crop_frames=10), torch.utils.data
    training = data.ConcatDataset([data.Subset(dataset, each) for each in ([8, 2], range(12, 20))])
    held_out = data.Subset(dataset, range(20, 30))
    sampler, seen = ours.BucketSampler(training, 30), {}
    sampler.set_epoch(3)
    for batch in load(training, batch_sampler=sampler):
        seen |= zip(batch["position"].tolist(), batch["features"], strict=True)
        list(load(held_out, batch_sampler=ours.BucketSampler(held_out, 100)))
    dataset.set_epoch(3)
    assert [torch.equal(dataset[at]["features"], crop) for at, crop in seen.items()] == [True] * 10


def test_an_untracked_loop_is_warned_to_its_last_batch(store, ours, load, monkeypatch):
    monkeypatch.delitem(sys.modules, "torchdata.stateful_dataloader", raising=False)
    dataset = ours.StoreDataset(store)
    sampler = ours.BucketSampler(dataset, 400)
    loader = load(dataset, 1, batch_sampler=sampler, persistent_workers=True)
    for _ in loader:
        with pytest.warns(UserWarning, match="may skip them"):
            sampler.state_dict()
    list(sampler.track(loader))
    with warnings.catch_warnings(action="error"):
        assert sampler.state_dict()["epoch"] == 2


def test_a_forked_process_keeps_its_batch(store, ours, load):
    def check(batch):
        has_ended.wait()
        assert_is_from(store, batch)

    context = multiprocessing.get_context("fork")
    has_ended = context.Event()
    for step, batch in enumerate(load(ours.StoreDataset(store), 1, sampler=range(29, 8, -1))):
        assert_is_from(store, batch)
        if step == 1:
            child = context.Process(target=check, args=[batch], daemon=True)
            child.start()
    has_ended.set()
    child.join()
    assert child.exitcode == 0


def test_ranks_must_be_known(store, ours, monkeypatch):
    with pytest.raises(JobError, match="rank: it is not known"):
        ours.BucketSampler(store, 200, world_size=2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(JobError, match="after `init_process_group`"):
        ours.BucketSampler(store, 200)
    assert ours.BucketSampler(store, 200, world_size=1).rank == 0


@pytest.mark.gpu
def test_pinned_batches_reach_the_card(store, torch, ours, load):
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    dataset = ours.StoreDataset(store)
    sampler = ours.BucketSampler(dataset, 130)
    for batch in load(dataset, 2, batch_sampler=sampler, pin_memory=True):
        assert batch["features"].is_pinned()
        assert batch["length"].is_pinned()
        assert_is_from(store, batch | {"features": batch["features"].cuda(non_blocking=True)})


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_the_example_learns(torch, tmp_path):
    small = ["--words", "yes", "no", "stop", "--takes", "2", "--epochs", "6"]
    done = run_python(ROOT / "examples/spoken_words.py", *small, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"Accuracy on .*: ([\d.]+)%", done.stdout)[1]) > 70
