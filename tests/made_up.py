"""Sweeps with made-up predictions, whose quality a test chooses."""

import itertools

import numpy as np
import pyarrow as pa
import scipy.special

from masklab.experiments.heldout import HeldOut
from masklab.experiments.results import Final, SweepResult, Trial
from masklab.runs.spec import RunRecord, RunSpec, artifacts
from masklab.training.context import Predictions

_clock = itertools.count()


def predict(rows, noise, seed):
    """The truth under so much noise, of which a little is the seed's own."""
    schema, random = rows.dataset.schema, np.random.default_rng(seed)
    truth = np.eye(len(schema.classes))[rows.y] if schema.classes else rows.y
    shared = np.random.default_rng(len(truth)).normal(size=truth.shape)
    values = truth + noise * (shared + 0.1 * random.normal(size=truth.shape))
    values = scipy.special.softmax(values, axis=1) if schema.classes else values
    return Predictions(row_id=rows.row_id, values=values, y=rows.y, weight=rows.weight)


def sweep(dataset, method, noise, *, val_noise=None, seeds=3, trials=(), **fields):
    schema, finals, number = dataset.schema, [], next(_clock)
    where = {"fingerprint": dataset.info.fingerprint, "split": dataset.split, "method": method}
    val, test = HeldOut(dataset, "val"), HeldOut(dataset, "test")
    for seed in range(seeds):
        spec = RunSpec(run_id=f"{number}-{seed}", method_version=1, config={}, seed=seed, **where)
        lots = [seed, *method.encode()]
        on_val, on_test = predict(val, val_noise or noise, lots), predict(test, noise, lots)
        record = RunRecord(
            spec=spec,
            attempt="a",
            dataset=dataset.label,
            status="done",
            validation=on_val.score(schema),
            seconds=1 / noise,
        )
        for rows, predictions in ((val, on_val), (test, on_test)):
            rows.predictions_file(record).write_table(predictions.to_arrow(schema))
        curve = pa.table({"step": [10, 20], schema.metric: [0.6, 0.7]})
        (artifacts(dataset.store, spec, "a") / "history.parquet").write_table(curve)
        finals.append(Final(record=record, test=on_test.score(schema)))
    tried = [
        Trial(run="r", config=config, status="done", validation={schema.metric: score})
        for config, score in trials
    ]
    usual = {"name": method, "minutes": 1.0, "space": {}, "best": Trial.of(finals[0].record)}
    result = SweepResult(
        sweep=method,
        attempt=str(number),
        dataset=dataset.info.name,
        seeds_wanted=seeds,
        trials=tried,
        finals=finals,
        seconds=60,
        finished=number,
        **where | usual | fields,
    )
    result.write(dataset.store)
    return result
