"""Published figures, for the datasets whose test rows are the same as their authors'."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from masklab.data.names import BUILT_IN
from masklab.data.prepared import PreparedDataset
from masklab.data.schema import DEFAULT_SPLIT
from masklab.metrics import merit


@dataclass(frozen=True)
class Published:
    method: str
    score: float
    source: str


@cache
def _tables() -> list[dict[str, Any]]:
    return list(yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text()))


def published_on(dataset: PreparedDataset, metric: str) -> list[Published]:
    info = dataset.info
    if info.name not in BUILT_IN or (info.origin, dataset.split) != ("whole", DEFAULT_SPLIT):
        return []
    found = [
        Published(method, score, table["source"])
        for table in _tables()
        for method, scores in table["rows"].items()
        for column, score in zip(table["columns"], scores, strict=True)
        if column == f"{info.name}/{metric}" and score is not None
    ]
    return sorted(found, key=lambda entry: -merit(metric, entry.score))
