"""From a study's arms to configured methods, all checked before anything trains."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from masklab.data.inference import find_column
from masklab.data.prepared import PreparedDataset
from masklab.errors import ConfigError, suggest
from masklab.experiments.latest import latest_sweeps
from masklab.experiments.untuned import untuned
from masklab.methods import find_method
from masklab.methods.base import Method
from masklab.methods.met import Met
from masklab.metrics import METRICS, unfit_metric
from masklab.studies.declared import Arm, Study


@dataclass(frozen=True, kw_only=True)
class Base:
    """The settings that a study's own are laid over."""

    on_gpu: bool = False
    tuned: bool = False
    given: Mapping[str, Any]  # by --set

    def settings(self, method: type[Method[Any]], dataset: PreparedDataset) -> dict[str, Any]:
        if self.tuned:
            return _tuned(method, dataset)
        return untuned(method, on_gpu=self.on_gpu)


def _tuned(method: type[Method[Any]], dataset: PreparedDataset) -> dict[str, Any]:
    if (result := latest_sweeps(dataset).get(method.name)) and result.best:
        return result.best.config
    raise ConfigError(
        f"--tuned takes {method.name}'s settings from a sweep, and {dataset.label} has none. "
        f"Run: masklab sweep {method.name} {dataset.info.name}"
    )


def taken_by(method: type[Method[Any]], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that it has. METHOD.KEY wins over KEY."""
    plain = [(key.removeprefix(f"{method.name}."), key) for key in settings]
    ordered = sorted(plain, key=lambda keys: keys[0] != keys[1])
    return {name: settings[key] for name, key in ordered if name in method.setting_names()}


def check_taken(settings: Mapping[str, Any], studies: list[Study], *, source: str) -> None:
    methods = {find_method(arm.method) for study in studies for arm in study.arms()}
    for key in settings:
        if not any(taken_by(method, {key: None}) for method in methods):
            known = sorted({name for method in methods for name in method.setting_names()})
            raise ConfigError(f"{source}: no method studied has {key!r}. {suggest(key, known)}")


@dataclass(frozen=True)
class Plan:
    """One study on one dataset."""

    study: Study
    folds: list[PreparedDataset]
    metric: str
    arms: list[Arm]
    methods: list[list[Method[Any]]]  # by arm, and then by fold
    columns: dict[str, list[str]]  # the study's groups, as the dataset spells them

    @classmethod
    def of(
        cls, study: Study, folds: list[PreparedDataset], base: Base, metric: str | None = None
    ) -> "Plan":
        arms, schema = study.arms(), folds[0].schema
        if metric and schema.task not in METRICS[metric].tasks:
            raise unfit_metric(metric, schema.task, folds[0].label)
        check_taken(study.settings, [study], source=study.name)
        methods = [[_configure(study, arm, fold, base) for fold in folds] for arm in arms]
        if study.analysis in ("positions", "reconstruction"):
            if len(arms) > 1 or not isinstance(methods[0][0], Met):
                raise ConfigError(
                    f"{study.name} looks inside one MET model. Give it met, met-s or met-r alone."
                )
            if (
                len({name for names in study.columns.values() for name in names} or schema.features)
                < 4
            ):
                raise ConfigError(f"{study.name} compares columns, so give it four or more.")
        columns = {
            group: [find_column(name, list(schema.features), f"columns {group}") for name in names]
            for group, names in study.columns.items()
        }
        return cls(study, folds, metric or schema.metric, arms, methods, columns)


def _configure(study: Study, arm: Arm, dataset: PreparedDataset, base: Base) -> Method[Any]:
    method, name = find_method(arm.method), dataset.info.name
    given = taken_by(method, base.given)
    settings = base.settings(method, dataset) | taken_by(method, study.settings) | given
    method.configure(settings, dataset=name, source="--set" if given else study.name)
    source = f"{study.name}, {arm.variant}"
    return method.configure(settings | arm.settings, dataset=name, source=source)
