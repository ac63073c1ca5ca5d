"""Copying a sweep's model out of the store, with its card."""

from contextlib import suppress
from math import inf

from masklab.data.prepared import PreparedDataset
from masklab.data.samples import Samples
from masklab.data.usual import Usual
from masklab.errors import ConfigError, MaskLabError, suggest
from masklab.experiments.folds import Combined
from masklab.experiments.latest import latest_sweeps
from masklab.experiments.leaderboard import build_leaderboard
from masklab.experiments.results import SweepResult
from masklab.methods import ENSEMBLE, METHODS
from masklab.metrics import merit
from masklab.runs.blend import Blend
from masklab.runs.bundle import Manifest, copy_model
from masklab.runs.job import split_label
from masklab.runs.spec import model_folder
from masklab.shipping.card import HOLDS_ROWS, Card, usual_limits
from masklab.shipping.folders import MANIFEST, ONNX, replacing
from masklab.storage import Location

FEW_TREES = (
    "Its AUC peaked after a few trees, so its probabilities stay near the base rate. They rank "
    "rows, but for labels sweep it with --set min_rounds=100."
)


def choose_sweep(dataset: PreparedDataset, name: str) -> SweepResult:
    """`name` is a method, a named sweep, or "best" on this split's validation rows."""
    swept, metric = latest_sweeps(dataset), dataset.schema.metric
    if name == "best" and swept:
        # Of equals, one model is simpler than a blend.
        plain_first = sorted(swept.values(), key=lambda result: result.method == ENSEMBLE)
        return max(
            plain_first, key=lambda r: round(merit(metric, Combined([r]).validation(metric)), 9)
        )
    if name in swept:
        return swept[name]
    if swept and name not in (*METHODS, ENSEMBLE):
        raise ConfigError(
            f"{dataset.label} has no sweep {name!r}. {suggest(name, [*swept, 'best'])}"
        )
    command = f"sweep {name}" if name in (*METHODS, ENSEMBLE) else "compare"
    raise ConfigError(
        f"{split_label(dataset)} has no finished sweep{f' of {name}' * bool(swept)}. "
        f"Run: masklab {command} {dataset.info.name}"
    )


def export_sweep(
    dataset: PreparedDataset, result: SweepResult, folder: Location, *, onnx: bool = False
) -> tuple[Card, float | None]:
    """Its first seed's model. Also returns how far ONNX Runtime strays from it, if asked for."""
    samples, stray = Samples.of(dataset), None
    with replacing(folder) as draft:
        copy_model(model_folder(dataset.store, result.done[0].record), draft)
        manifest = (draft / MANIFEST).read_document(Manifest)
        card = _card(dataset, result, manifest, Usual.of(dataset.schema, samples.train))
        card.write(draft, dataset.schema)
        if onnx:
            from masklab.shipping.onnx import to_onnx

            content, stray = to_onnx(Blend.load(draft), samples.val)
            (draft / ONNX).write_bytes(content)
    return card, stray


def _card(dataset: PreparedDataset, result: SweepResult, manifest: Manifest, usual: Usual) -> Card:
    first, entry = result.done[0], METHODS.get(result.method)
    scores = {"validation": first.record.validation}
    if first.test and result.test:
        scores["test"] = first.test
        if len(result.done) > 1:
            scores[f"test, mean of {len(result.done)} seeds"] = result.test
    is_binary, rate = dataset.schema.task == "binary", manifest.spec.config.get("lr", 1)
    limits = {
        "The test rows were never scored.": not first.test,
        f"The data is {dataset.info.origin}.": dataset.info.origin != "whole",
        FEW_TREES: is_binary and first.record.diagnostics.get("best_round", inf) * rate < 1,
        "The clock cut its training short.": first.record.stopped_by == "clock",
        HOLDS_ROWS: manifest.holds_training_rows,
        f"It is the model of {dataset.split} alone.": len(dataset.folds) > 1,
        f"Rows: {first.record.sample}.": first.record.sample,
        f"It is {entry and entry.caveat}.": entry and entry.caveat,
    }
    return Card(
        name=result.name,
        method=result.method,
        dataset=dataset.label,
        fingerprint=dataset.info.fingerprint,
        split=dataset.info.splits[dataset.split].recipe,
        rows=dataset.rows,
        settings=manifest.spec.config,
        scores=scores,
        verdict=_verdict(dataset, result) if first.test else None,
        limits=[
            *(limit for limit, holds in limits.items() if holds),
            *usual_limits(dataset.schema),
        ],
        environment=manifest.environment,
        usual=usual,
    )


def _verdict(dataset: PreparedDataset, result: SweepResult) -> str | None:
    split = dataset.split if len(dataset.folds) == 1 else None
    with suppress(MaskLabError):  # a model is whole without it
        for board in build_leaderboard(dataset.store, [dataset.info.name], split).datasets.values():
            if board.verdict and any(result.key in row.results for row in board.rows):
                own = (
                    each.sentence
                    for each in board.verdict.comparisons
                    if each.method == result.name
                )
                return next(own, board.verdict.headline)
    return None
