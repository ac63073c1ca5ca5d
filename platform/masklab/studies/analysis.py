"""From a study's trained models to its finding."""

from collections import Counter
from typing import Any

from masklab.errors import RunError
from masklab.experiments.heldout import Part
from masklab.studies.codes import study_codes
from masklab.studies.comparing import compare_arms
from masklab.studies.findings import Finding
from masklab.studies.running import Trained, Workers


def analyse(trained: Trained, part: Part, workers: Workers) -> Finding:
    plan, dataset = trained.plan, trained.plan.folds[0]
    fields: dict[str, Any] = {"rows": [], "notes": []}
    failures = Counter[str | None]()
    try:
        if plan.study.analysis in ("positions", "reconstruction"):
            fields, part = study_codes(trained, workers), "val"
        else:
            fields["rows"], fields["notes"] = compare_arms(trained, part, workers)
    except RunError as error:  # the other studies still have their results
        failures[f"{error} --fresh trains anew."] += 1
    records = [record for arm in trained.records for seed in arm for record in seed]
    failures.update(record.error for record in records if record.status != "done")
    notes = [f"{n} of {len(records)} runs failed: {error}" for error, n in failures.items()]
    if n_capped := sum(record.stopped_by == "budget" for record in records):
        notes.append(f"{n_capped} of {len(records)} runs met a cap before patience stopped them.")
    if plan.study.seeds == 1:
        notes.append("With one seed, the intervals leave out the luck of training.")
    is_one_fold = len(plan.folds) < len(dataset.folds)
    return Finding(
        study=plan.study.name,
        about=plan.study.about,
        analysis=plan.study.analysis,
        dataset=f"{dataset.label}, {dataset.split}" if is_one_fold else dataset.label,
        metric=plan.metric,
        log_target=dataset.schema.log_target,
        part="test" if part == "test" else "validation",
        n_rows=sum(fold.rows[part] for fold in plan.folds),
        n_failed=failures.total(),
        **fields | {"notes": fields["notes"] + notes},
    )
