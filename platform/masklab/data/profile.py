"""What `describe` shows. Every figure comes from the training rows."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from masklab.data.prepared import PreparedDataset
from masklab.data.preprocessing import count_levels


def describe(dataset: PreparedDataset) -> dict[str, Any]:
    schema, n_rows = dataset.schema, dataset.rows["train"]
    n_gaps = dict.fromkeys(schema.features, 0)
    sums = dict.fromkeys(schema.numeric, 0.0)
    ranges = dict.fromkeys(schema.numeric, (np.inf, -np.inf))
    for shard in dataset.shards("train"):
        for name in schema.features:
            n_gaps[name] += shard[name].null_count
        for name in schema.numeric:
            if shard[name].null_count < len(shard):
                sums[name] += pc.sum(shard[name]).as_py()
                low, high = pc.min_max(shard[name]).as_py().values()
                ranges[name] = (min(low, ranges[name][0]), max(high, ranges[name][1]))
    counted = (*schema.categorical, *([schema.target] if schema.classes else []))
    levels = count_levels(dataset.shards("train"), counted)

    columns, empty, constant, id_like = [], [], [], []
    for name in schema.features:
        n_seen = n_rows - n_gaps[name]
        column: dict[str, Any] = {"name": name, "missing": n_gaps[name] / n_rows}
        if name in sums:
            column |= {"kind": "numeric", "mean": sums[name] / n_seen if n_seen else None}
            varies = ranges[name][0] != ranges[name][1]
        else:
            column |= {"kind": "categorical", "distinct": len(levels[name])}
            varies = len(levels[name]) > 1
            if n_seen >= 20 and len(levels[name]) > 0.9 * n_seen:
                id_like.append(name)
        if not n_seen:
            empty.append(name)
        elif not varies and not n_gaps[name]:
            constant.append(name)
        columns.append(column)
    findings = (
        ("Empty in every training row", empty),
        ("The same in every training row", constant),
        ("Different in nearly every row, like an id (see --id and --drop)", id_like),
    )
    return {
        "name": dataset.info.name,
        "origin": dataset.info.origin,
        "fingerprint": dataset.info.fingerprint,
        "target": schema.target,
        "log_target": schema.log_target,
        "task": schema.task,
        "metric": schema.metric,
        "classes": {label: levels[schema.target][label] / n_rows for label in schema.classes},
        "split": dataset.info.splits[dataset.split].recipe,
        "rows": dataset.rows,
        "missing": sum(n_gaps.values()) / dataset.n_cells,
        "warnings": [
            *dataset.info.notes,
            *(f"{finding}: {_some(names)}." for finding, names in findings if names),
        ],
        "columns": columns,
    }


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(map(repr, names[:10])) + more
