"""The commands that repeat a stored result."""

import shlex
from collections.abc import Sequence

from masklab.config import Document
from masklab.data.names import BUILT_IN
from masklab.data.prepared import PreparedDataset
from masklab.data.schema import PART, TableOptions
from masklab.experiments.results import SweepResult
from masklab.storage import Location


class _Preparation(Document):
    flags: list[str]


def _file(dataset: PreparedDataset) -> Location:
    return dataset.store / "tables" / dataset.info.fingerprint / "preparation.json"


def note_preparation(dataset: PreparedDataset, flags: Sequence[str]) -> None:
    _file(dataset).write_document(_Preparation(flags=list(flags)))


def prepare_command(dataset: PreparedDataset, name: str) -> str:
    words = ["masklab", "prepare", name]
    if kept := _file(dataset).read_if_whole(_Preparation):
        return shlex.join([*words, *kept.flags])
    if name in BUILT_IN:
        return shlex.join(words)
    schema = dataset.schema
    options = TableOptions(
        target=schema.target,
        task=schema.task,
        log_target=schema.log_target,
        missing=schema.parsing.missing,
        not_missing=schema.parsing.not_missing,
        **{role: name for role, name in schema.roles.model_dump().items() if name != PART},
    )
    return f"{shlex.join([*words, '--from', 'FILE', *options.words()])}  # and any other flags"


def sweep_command(folds: list[SweepResult], dataset: str, split: str | None) -> str:
    first = folds[0]
    words = ["masklab", "sweep", first.method, dataset, *(["--split", split] if split else [])]
    if first.flags:
        return shlex.join([*words, *first.flags])
    words += ["--trials", str(max(1, len(first.trials))), "--seeds", str(first.seeds_wanted)]
    words += ["--name", first.name] if first.name != first.method else []
    return f"{shlex.join(words)}  # and any --set or --space"
