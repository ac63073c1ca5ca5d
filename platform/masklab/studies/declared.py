"""A study as its YAML file declares it. Reading one loads no model's library."""

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationError

from masklab.config import Settings, slug
from masklab.errors import ConfigError, suggest
from masklab.experiments.yaml_files import read_yaml, shipped

MOST_ARMS = 1000

Analysis = Literal["scores", "missingness", "outage", "positions", "reconstruction"]
Value = bool | int | float | str | None
Choices = Annotated[list[Value], Field(min_length=1)]


class Outages(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    cells: list[Annotated[float, Field(gt=0, le=1)]] = [0.1, 0.3, 0.5]  # shares of them
    top: list[Annotated[int, Field(ge=1)]] = [1, 3]  # counts of the most important columns


@dataclass(frozen=True)
class Arm:
    """One model of a study, which is trained with each seed."""

    variant: str
    method: str
    settings: dict[str, Any]
    point: dict[str, Any]  # those of its settings that come from a list


class Study(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    about: str = ""
    paper: str | None = None
    method: str | None = None  # of the variants that name none
    seeds: int = Field(3, ge=1, le=1000)
    settings: dict[str, Value] = {}  # of every variant that has them
    variants: dict[str, dict[str, Value | Choices] | None] = {}
    grid: dict[str, Choices] = {}  # variants are compared within each of its points
    reference: str | dict[str, Value] | None = None  # a variant, or a point; else the first
    analysis: Analysis = "scores"
    outages: Outages = Outages()
    columns: dict[str, Annotated[list[str], Field(min_length=1)]] = {}  # named groups of them

    def arms(self) -> list[Arm]:
        arms: list[Arm] = []
        for variant, entries in (self.variants or {self.method or "": {}}).items():
            settings = dict(entries or {})
            if not isinstance(method := settings.pop("method", self.method), str):
                raise ConfigError(f"{self.name}: name one method, as in 'method: masktab'.")
            for key in settings.keys() & self.grid.keys():
                raise ConfigError(
                    f"{self.name}: {key} is in both grid and {variant}. Leave one out."
                )
            lists = self.grid | {key: x for key, x in settings.items() if isinstance(x, list)}
            if len(arms) + math.prod(map(len, lists.values())) > MOST_ARMS:
                raise ConfigError(f"{self.name} has over {MOST_ARMS:,} models. Shorten its lists.")
            for values in itertools.product(*map(dict.fromkeys, lists.values())):
                point = dict(zip(lists, values, strict=True))
                arms.append(Arm(variant, method, settings | point, point))
        return arms

    def reference_of(self, arm: Arm, arms: list[Arm]) -> Arm:
        """The first arm that fits `reference`, at the same point of the grid."""
        wanted = self.reference or {}
        within = self.grid if len(self.variants) > 1 else ()  # else its points are what is compared
        for other in arms:
            if all(other.point[key] == arm.point[key] for key in within) and (
                other.variant == wanted
                if isinstance(wanted, str)
                else all(_plain(other.settings.get(k, ...)) == _plain(x) for k, x in wanted.items())
            ):
                return other
        hint = suggest(wanted, self.variants) if isinstance(wanted, str) else "Give its name."
        raise ConfigError(f"{self.name}: no variant is the reference {wanted!r}. {hint}")

    def with_methods(self, methods: list[str]) -> "Study":
        """These in place of the variants."""
        variants = {method: {"method": method} for method in methods}
        reference = self.reference if self.reference in methods else None
        return self.model_copy(update={"variants": variants, "reference": reference})


def _plain(value: Any) -> Any:
    """PyYAML reads 1e-2 as text."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def shipped_studies() -> dict[str, Study]:
    files = shipped("studies/any").parent.glob("*.yaml")
    studies = sorted(map(_read, files), key=lambda study: (study.paper or "~", study.name))
    return {study.name: study for study in studies}


def find_studies(text: str) -> list[Study]:
    """A file, or names with commas between them. A paper's name stands for its studies."""
    if text.lower().endswith((".yaml", ".yml")) or "/" in text:
        return [_read(Path(text).expanduser())]
    known = shipped_studies()
    sets = {name: [study] for name, study in known.items()} | {"all": list(known.values())}
    for study in filter(lambda study: study.paper, known.values()):
        sets.setdefault(str(study.paper).lower(), []).append(study)
    found: dict[str, Study] = {}
    for name in text.split(","):
        if (name := name.strip().lower().replace("_", "-")) not in sets:
            raise ConfigError(
                f"There is no study {name!r}. {suggest(name, sets)} Your own is a .yaml file."
            )
        found |= {study.name: study for study in sets[name]}
    return list(found.values())


def _read(path: Path) -> Study:
    document = read_yaml(path, kind="study", flag="its path")
    if not isinstance(document, dict):
        raise ConfigError(f"{path} is no study. Give it a 'method:' and 'variants:'.")
    known = [key for key in Study.model_fields if key != "name"]
    for key in document:
        if key not in known:
            raise ConfigError(f"{path} has no section {key!r}. {suggest(str(key), known)}")
    try:
        study = Study(name=slug(path.stem), **document)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ": ".join(map(str, fault["loc"][:2]))
        rule = fault["msg"].replace("Input should", "it should")
        if fault["loc"][0] in ("variants", "grid") and len(fault["loc"]) > 2:
            rule = "give each setting one plain value, or a list of them"
        if "[key]" in fault["loc"]:
            place, rule = (
                f"a name under {fault['loc'][0]}",
                "YAML reads on, off, yes and no as truths. Quote it",
            )
        raise ConfigError(f"{path}: {place} is wrong: {rule}.") from error
    arms = study.arms()
    for arm in arms:
        study.reference_of(arm, arms)
    return study
