"""Synthesizes spoken words, stores their features, and trains a small model to tell them apart.

    python examples/spoken_words.py

Needs PyTorch and espeak-ng. The model is tested on voices that it has never heard.
"""

import argparse
import csv
import itertools
import random
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

import distmfcc
from distmfcc.integrations.torch import BucketSampler, StoreDataset, collate

WORDS = ["yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go"]
ACCENTS = ["en-us", "en-gb", "en-gb-scotland", "en-gb-x-rp", "en-029"]
TRAINING_VOICES = ["m1", "m2", "m3", "m4", "m5", "f1", "f2", "f3", "klatt", "klatt2", "croak"]
TEST_VOICES = ["m6", "m7", "f4", "f5", "klatt3"]


def synthesize(folder: Path, words: list[str], takes: int) -> Path:
    """Each voice says each word in random accents, speeds and pitches. Returns the manifest."""
    rows, commands = [("path", "speaker", "text")], []
    clips = itertools.product(TRAINING_VOICES + TEST_VOICES, words, range(takes))
    for number, (voice, word, _) in enumerate(clips):
        path = str(folder / f"{number}.wav")
        speed, pitch = str(random.randint(110, 230)), str(random.randint(20, 80))
        manner = ["-v", f"{random.choice(ACCENTS)}+{voice}", "-s", speed, "-p", pitch]
        commands.append(["espeak-ng", *manner, "-z", "-w", path, word])
        rows.append((path, voice, word))
    with ThreadPoolExecutor() as pool:
        list(pool.map(subprocess.check_call, commands))
    with open(folder / "clips.csv", "w", newline="", encoding="utf-8") as manifest:
        csv.writer(manifest).writerows(rows)
    return folder / "clips.csv"


class Classifier(nn.Module):
    """Three convolutions over time, and the mean over each clip's own frames."""

    def __init__(self, store: distmfcc.Store, classes: int, width: int = 64) -> None:
        super().__init__()
        self.scale = torch.tensor(store.variance, dtype=torch.float32).rsqrt()
        self.layers = nn.ModuleList(
            nn.Conv1d(inputs, width, 5, padding="same", dilation=dilation)
            for inputs, dilation in [(store.dims, 1), (width, 2), (width, 3)]
        )
        self.output = nn.Linear(width, classes)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        is_speech = torch.arange(features.shape[1]) < lengths[:, None, None]
        hidden = (features * self.scale).transpose(1, 2)
        for layer in self.layers:
            hidden = layer(hidden).relu() * is_speech
        return self.output(hidden.sum(dim=2) / lengths[:, None])


def train_and_test(store: distmfcc.Store, words: list[str], epochs: int, seed: int) -> None:
    def loader(voices: list[str]) -> DataLoader:
        dataset = StoreDataset(store.subset(speakers=voices), columns=["text"])
        sampler = BucketSampler(dataset, max_frames=500, seed=seed)
        return DataLoader(dataset, batch_sampler=sampler, collate_fn=collate)

    def scores_and_labels(batch: dict) -> tuple[torch.Tensor, torch.Tensor]:
        labels = torch.tensor([words.index(word) for word in batch["text"]])
        return model(batch["features"], batch["length"]), labels

    training, model = loader(TRAINING_VOICES), Classifier(store, len(words))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, epochs * len(training))
    for epoch in range(epochs):
        total = 0.0
        for batch in training:
            loss = nn.functional.cross_entropy(*scores_and_labels(batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"Epoch {epoch + 1}: loss {total / len(training):.3f}")

    with torch.no_grad():
        results = map(scores_and_labels, loader(TEST_VOICES))
        is_right = torch.cat([scores.argmax(dim=1) == labels for scores, labels in results])
    print(
        f"Accuracy on {len(is_right)} clips of {len(TEST_VOICES)} held-out voices: "
        f"{is_right.float().mean():.1%}, where chance is {1 / len(words):.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--words", nargs="+", default=WORDS)
    parser.add_argument("--takes", type=int, default=8, help="of each word by each voice")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not shutil.which("espeak-ng"):
        sys.exit("This example speaks with espeak-ng. Install it: apt install espeak-ng")
    random.seed(options.seed)
    torch.manual_seed(options.seed)
    torch.set_num_threads(1)  # More only slow a model this small.

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        manifest = synthesize(folder, options.words, options.takes)
        job = distmfcc.Job(input=manifest, output=folder / "words.zarr", features="mfcc-12")
        distmfcc.submit(job).result()
        store = distmfcc.open(job.output)
        print(store)
        train_and_test(store, options.words, options.epochs, options.seed)


if __name__ == "__main__":
    main()
