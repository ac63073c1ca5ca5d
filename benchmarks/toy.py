"""MET's toy result (its section 4.3): accuracy against MET-R, and the chain in its position codes.

Usage: python benchmarks/toy.py [--seeds N] [--methods met,met-s,met-r]
"""

import argparse
import statistics
import tempfile

import torch
import torch.nn.functional as F

from masklab.data.catalog import open_dataset
from masklab.experiments.scoring import score_test_rows
from masklab.methods import find_method
from masklab.methods.neural import NeuralModel
from masklab.runs.bundle import Bundle
from masklab.runs.fit import fit_here, make_job
from masklab.runs.spec import model_folder
from masklab.storage import Location


def count_neighbours(codes: torch.Tensor) -> int:
    """Columns whose most similar position code is that of an adjacent column."""
    unit = F.normalize(codes, dim=1)
    nearest = (unit @ unit.T).fill_diagonal_(-1).argmax(dim=1)
    return int(((nearest - torch.arange(len(codes))).abs() == 1).sum())


def measure(store: Location, name: str, seed: int, **settings: object) -> tuple[float, int]:
    dataset = open_dataset(store, "toy")
    method = find_method(name).configure(settings, dataset="toy")
    record = fit_here(make_job(dataset, method, seed=seed, threads=1))
    model = Bundle.load(model_folder(store, record)).model
    assert isinstance(model, NeuralModel)
    codes = model.network.get_parameter("autoencoder.positions").detach()
    return score_test_rows(dataset, record, "cpu", 1)["accuracy"], count_neighbours(codes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", default="met,met-s,met-r")
    arguments = parser.parse_args()
    print("| Method | Test accuracy, synthetic toy | By seed | Neighbours of 10, by seed |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.methods.split(","):
            runs = [measure(Location(folder), name, seed) for seed in range(arguments.seeds)]
            mean = statistics.fmean(accuracy for accuracy, _ in runs)
            accuracies = ", ".join(f"{accuracy:.1%}" for accuracy, _ in runs)
            neighbours = ", ".join(str(count) for _, count in runs)
            print(f"| `{name}` | {mean:.1%} | {accuracies} | {neighbours} |", flush=True)


if __name__ == "__main__":
    main()
