"""Row weights reach every loss term, the trees' stopping score, and every metric."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows
from masklab.data.schema import ROW_ID
from masklab.experiments.scoring import score_test_rows
from masklab.methods import find_method
from masklab.metrics import evaluate
from masklab.runs.fit import fit_here
from masklab.runs.spec import artifacts
from masklab.training.world import Draws, World
from support import signal_frame, small_job, store_frame


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize(
    ("name", "settings", "n_terms"),
    [
        ("masktab", {"mask_prob": 1}, 3),
        ("masktab", {"mask_prob": 1, "objective": "pretrain_then_task"}, 3),
        ("met", {}, 3),
    ],
)
def test_each_term_of_a_net_is_a_weighted_sum_over_rows(
    store, tmp_path, task, name, settings, n_terms
):
    job = small_job(store_frame(store, signal_frame(task, 100), tmp_path), name, **settings)
    method = find_method(name).configure(job.spec.config)
    network = method.build(Preprocessor.load(job.encoded.folder))
    batch = next(MemoryRows(job.encoded.read("train")).batches(32))

    def terms(weight):
        rows = replace(batch, weight=weight)
        losses = [s.loss(network, rows, Draws(World(), seed=0, n_rows=32)) for s in method.stages()]
        return np.array([term.item() for each in losses for term in each.terms.values()])

    odd = torch.arange(32.0) % 2
    assert len(terms(None)) == n_terms
    assert terms(odd) + terms(1 - odd) == pytest.approx(terms(None), rel=1e-4)
    assert all(terms(odd) != terms(1 - odd))


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("method", ["xgboost", "lightgbm", "catboost"])
def test_trees_train_stop_and_are_scored_by_weight(store, tmp_path, method, task):
    frame = signal_frame(task, 1200)
    light = np.arange(1200) % 3 > 0  # most rows, and they teach the opposite
    frame = frame.assign(
        amount=np.where(light, -frame.amount, frame.amount), w=np.where(light, 0.01, 5)
    )
    dataset = store_frame(store, frame, tmp_path, weight="w")
    schema, reports = dataset.schema, []
    record = fit_here(small_job(dataset, method, rounds=25), reports.append)
    assert reports[-1].best == pytest.approx(record.validation[schema.metric], rel=1e-4)

    test = score_test_rows(dataset, record, "cpu", 1)
    for scores, file in [
        (record.validation, artifacts(store, record.spec, record.attempt) / "validation.parquet"),
        (test, store / "scores" / f"{record.key}.parquet"),
    ]:
        predicted = file.read_table().to_pandas()
        rows = frame.iloc[predicted.pop(ROW_ID)]
        y = rows.y.map(schema.classes.index) if schema.classes else rows.y
        weighted = evaluate(task, y.to_numpy(), predicted.to_numpy().squeeze(), rows.w.to_numpy())
        assert scores == pytest.approx(weighted, rel=1e-4)
    assert test["rmse"] < 5.5 if task == "regression" else test["accuracy"] > 0.7
