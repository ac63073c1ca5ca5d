"""The sweeps that stand for each method on a dataset."""

from masklab.data.prepared import PreparedDataset
from masklab.experiments.results import SweepResult


def latest_sweeps(dataset: PreparedDataset) -> dict[str, SweepResult]:
    """By name, the latest that has a model, whether or not it has scored the test rows."""
    results, _ = (dataset.store / "results").read_documents(SweepResult)
    latest = {
        result.name: result
        for result in sorted(results, key=lambda result: result.finished)
        if (result.fingerprint, result.split) == (dataset.info.fingerprint, dataset.split)
        if result.done
    }
    return dict(sorted(latest.items()))
