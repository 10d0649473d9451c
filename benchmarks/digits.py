"""Are the features useful? Trains on five speakers' digits and recognises the sixth's.

The recordings are the Free Spoken Digit Dataset's (Zohar Jackson and contributors, CC BY-SA 4.0),
named DIGIT_SPEAKER_TAKE.wav. A small network labels each spliced frame, and an utterance gets the
digit with the highest summed log-probability. The transform sees only the training speakers.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import asrbatch
from benchmarks.harness import REAL_DATA

OPTIMIZERS = {
    "SGD": lambda weights: torch.optim.SGD(weights, lr=0.01, momentum=0.9),
    "Adam": lambda weights: torch.optim.Adam(weights, lr=0.001),
}


def recordings(folder: Path) -> list[dict[str, str]]:
    paths = sorted(folder.rglob("*.wav"))
    return [{"id": p.stem, "audio": str(p), "speaker": p.stem.split("_")[1]} for p in paths]


def prepare(folder: Path, held_out: str, scratch: Path, kind=asrbatch.Mfcc, **options):
    """A training set without one speaker, and that speaker's test set with the same transform."""
    rows = recordings(folder)
    heard = pa.Table.from_pylist([row for row in rows if row["speaker"] != held_out])
    unheard = pa.Table.from_pylist([row for row in rows if row["speaker"] == held_out])
    front_end = kind(sample_frequency=8000)
    train = asrbatch.run(heard, scratch / "train", features=front_end, quiet=True, **options)
    return train, asrbatch.run(unheard, scratch / "test", like=scratch / "train", quiet=True)


def accuracy(train, test, epochs: int = 10, seed: int = 0, optimizer: str = "Adam") -> float:
    """The share of the `test` view's utterances that a model of the `train` view gets right."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    layers = [torch.nn.Linear(train.dim, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)]
    model = torch.nn.Sequential(*layers)
    learner = OPTIMIZERS[optimizer](model.parameters())
    batches = train.frame_batches(256, {id: int(id[0]) for id in train}, seed=seed)
    for _ in range(epochs):
        for batch in batches:
            scores = model(torch.from_numpy(batch.features))
            learner.zero_grad()
            torch.nn.functional.cross_entropy(scores, torch.from_numpy(batch.targets)).backward()
            learner.step()
    with torch.no_grad():
        votes = {id: model(torch.from_numpy(f)).log_softmax(1).sum(0) for id, f in test.items()}
    return float(np.mean([vote.argmax().item() == int(id[0]) for id, vote in votes.items()]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.digits", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=REAL_DATA / "speech" / "fsdd")
    parser.add_argument("--seeds", type=int, default=3, help="models to average in each cell")
    arguments = parser.parse_args()
    speakers = sorted({row["speaker"] for row in recordings(arguments.folder)})
    if len(speakers) < 2:
        parser.error(f"{arguments.folder} does not hold the Free Spoken Digit Dataset")
    views = {"with the transform": "normalized", "without": "spliced"}
    cases = [(optimizer, words) for optimizer in OPTIMIZERS for words in views]
    print("| Held-out speaker |", " | ".join(map(", ".join, cases)), "|")
    print("|---" * (len(cases) + 1) + "|")

    def show(name: str, values) -> None:
        print(f"| {name} |", " | ".join(f"{value:.1%}" for value in values), "|", flush=True)

    table = []
    for speaker in speakers:
        with tempfile.TemporaryDirectory() as scratch:
            sets = prepare(arguments.folder, speaker, Path(scratch))
            table.append([])
            for optimizer, words in cases:
                pair = [getattr(data, views[words]) for data in sets]
                seeds = range(arguments.seeds)
                found = [accuracy(*pair, seed=seed, optimizer=optimizer) for seed in seeds]
                table[-1].append(np.mean(found))
        show(speaker, table[-1])
    show("Mean (chance is 10%)", np.mean(table, axis=0))


if __name__ == "__main__":
    main()
