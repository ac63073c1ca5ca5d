"""`ensemble`: a blend of the finished sweeps, chosen on their validation predictions alone."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import ValidationError

from masklab.config import digest
from masklab.data.prepared import PreparedDataset
from masklab.errors import ConfigError, suggest
from masklab.experiments.heldout import HeldOut
from masklab.experiments.latest import latest_sweeps
from masklab.experiments.ledger import has_its_model
from masklab.experiments.results import Final, SweepResult, Trial
from masklab.experiments.scoring import score_test_rows
from masklab.methods import ENSEMBLE
from masklab.methods.settings import EnsembleConfig
from masklab.runs.blend import mixed, save_ensemble
from masklab.runs.job import split_label
from masklab.runs.spec import (
    RunRecord,
    RunSpec,
    model_folder,
    new_attempt,
    record_file,
    whole_runs,
)
from masklab.stats.blending import fit_calibration, greedy_weights
from masklab.training.context import Predictions

VERSION = 1
MOST_ROWS = 200_000  # of validation, that weights are chosen on


def ensemble_config(settings: Mapping[str, Any]) -> EnsembleConfig:
    given = {key.removeprefix(f"{ENSEMBLE}."): value for key, value in settings.items()}
    for key in given:
        if key not in EnsembleConfig.model_fields:
            hint = suggest(key, EnsembleConfig.model_fields)
            raise ConfigError(f"--set: ensemble has no setting {key!r}. {hint}")
    try:
        return EnsembleConfig(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        rule = fault["msg"].replace("Input should", "it should")
        raise ConfigError(
            f"--set: ensemble's {fault['loc'][0]} cannot be {fault['input']!r}: {rule}."
        ) from error


def check_config(config: EnsembleConfig, dataset: PreparedDataset) -> None:
    if config.calibrate and not dataset.schema.classes:
        raise ConfigError(f"calibrate is for classes, and {dataset.label} has none. Leave it out.")


@dataclass(frozen=True, kw_only=True)
class Ensembler:
    config: EnsembleConfig
    seeds: int  # at most, as it has no more than some member has
    name: str | None = None
    score_test: bool = True
    flags: tuple[str, ...] = ()

    def sweep(self, dataset: PreparedDataset) -> SweepResult:
        """Seed n blends each member's seed n, so that it gains nothing from averaging seeds."""
        check_config(self.config, dataset)
        started, members = time.time(), self._members(dataset)
        most = max(len(result.done) for result in members.values())
        n_seeds, val = min(most, self.seeds), HeldOut(dataset, "val")
        drawn = [
            {name: each.done[seed % len(each.done)].record for name, each in members.items()}
            for seed in range(n_seeds)
        ]
        records = [self._blend(val, own, seed) for seed, own in enumerate(drawn)]
        finals = [
            Final(record=record, test=_tested(dataset, record, own) if self.score_test else None)
            for record, own in zip(records, drawn, strict=True)
        ]
        space = {"space": self.config.model_dump(), "start": {}}
        result = SweepResult(
            sweep=digest([dataset.info.fingerprint, dataset.split, ENSEMBLE, space, self.name]),
            attempt=new_attempt(),
            name=self.name or ENSEMBLE,
            method=ENSEMBLE,
            dataset=dataset.info.name,
            fingerprint=dataset.info.fingerprint,
            split=dataset.split,
            space=space,
            minutes=None,
            seeds_wanted=n_seeds,
            trials=[Trial.of(records[0])],
            best=Trial.of(records[0]),
            finals=finals,
            seconds=time.time() - started + sum(each.seconds for each in members.values()),
            finished=time.time(),
            flags=list(self.flags),
        )
        result.write(dataset.store)
        return result

    def _members(self, dataset: PreparedDataset) -> dict[str, SweepResult]:
        swept = {name: r for name, r in latest_sweeps(dataset).items() if r.method != ENSEMBLE}
        if not swept:
            raise ConfigError(
                f"ensemble blends finished sweeps, and {split_label(dataset)} has none. "
                f"Run: masklab compare {dataset.info.name}"
            )
        names = [name.strip() for name in (self.config.members or ",".join(swept)).split(",")]
        for name in names:
            if name not in swept:
                raise ConfigError(
                    f"--set members: {split_label(dataset)} has no finished sweep {name!r}. "
                    f"{suggest(name, swept)}"
                )
        return {name: result for name, result in swept.items() if name in names}

    def _blend(self, val: HeldOut, members: dict[str, RunRecord], seed: int) -> RunRecord:
        dataset, config = val.dataset, self.config
        values = [val.predictions(record) for record in members.values()]
        rows = slice(None, None, -(-len(val.y) // MOST_ROWS))
        y, weight = val.y[rows], val.weight[rows]
        shares = greedy_weights(
            dataset.schema.metric, y, [x[rows] for x in values], weight, config.steps
        )
        weights = {
            name: share for name, share in zip(members, shares.tolist(), strict=True) if share
        }
        values = [x for x, share in zip(values, shares, strict=True) if share]
        calibration = None
        if config.calibrate:
            mean = np.tensordot(list(weights.values()), np.stack([x[rows] for x in values]), 1)
            calibration = fit_calibration(y, mean, weight)
        fitted = {
            "weights": weights,
            "calibration": calibration,
            "runs": [members[name].key for name in weights],
            "offered": list(members),
        }
        spec = RunSpec(
            run_id=digest([ENSEMBLE, VERSION, fitted, seed]),
            fingerprint=dataset.info.fingerprint,
            split=dataset.split,
            method=ENSEMBLE,
            method_version=VERSION,
            config=config.model_dump() | fitted,
            seed=seed,
        )
        for record in whole_runs(dataset.store, spec):
            if has_its_model(dataset.store, record):
                return record
        predictions = _predictions(val, mixed(spec, values))
        record = RunRecord(
            spec=spec,
            attempt=new_attempt(),
            dataset=split_label(dataset),
            status="done",
            validation=predictions.score(dataset.schema),
            seconds=sum(members[name].seconds for name in weights),
        )
        folders = [model_folder(dataset.store, members[name]) for name in weights]
        save_ensemble(spec, folders, model_folder(dataset.store, record))
        val.predictions_file(record).write_table(predictions.to_arrow(dataset.schema))
        record_file(dataset.store, spec, record.attempt).write_document(record)
        return record


def _predictions(rows: HeldOut, values: np.ndarray) -> Predictions:
    return Predictions(row_id=rows.row_id, values=values, y=rows.y, weight=rows.weight)


def _tested(
    dataset: PreparedDataset, record: RunRecord, members: dict[str, RunRecord]
) -> dict[str, float]:
    test, chosen = (
        HeldOut(dataset, "test"),
        [members[name] for name in record.spec.config["weights"]],
    )
    for member in chosen:
        if not test.predictions_file(member).exists():  # it was swept with --no-test
            score_test_rows(dataset, member, "cpu", 1)
    predictions = _predictions(test, mixed(record.spec, list(map(test.predictions, chosen))))
    test.predictions_file(record).write_table(predictions.to_arrow(dataset.schema))
    return predictions.score(dataset.schema)
