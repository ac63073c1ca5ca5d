"""The `export`, `pretrain` and `finetune` commands."""

from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import torch

from masklab.cli.console import bar, say, show, show_json, working
from masklab.cli.datasets import introduce, open_dataset
from masklab.cluster.placement import Capacity, choose_gpus
from masklab.config import parse_assignments
from masklab.data import catalog
from masklab.data.parsing import Parser
from masklab.data.prepared import PreparedDataset, find_dataset
from masklab.data.schema import Schema
from masklab.errors import ConfigError, DataError, some
from masklab.experiments.untuned import untuned
from masklab.methods.masktab import MaskTab
from masklab.report.numbers import scores_text
from masklab.runs.job import split_label
from masklab.shipping import fitting
from masklab.shipping.card import Card
from masklab.shipping.export import choose_sweep, export_sweep
from masklab.shipping.folders import check_replaceable, is_pretrained_file
from masklab.shipping.predictor import Predictor
from masklab.shipping.pretrained import Pretrained, check_destination
from masklab.storage import Location, open_store
from masklab.training.context import Context
from masklab.training.world import World

_OF_FINE_TUNING = (
    *("epochs", "max_steps", "patience", "check_every"),
    *("decay", "precision", "label_fraction"),
)


def local_device(gpus: float | None) -> str:
    """For work in this process."""
    capacity = Capacity(cpus=1, gpus=torch.cuda.device_count(), node_cpus=1)
    wanted = 0 if gpus is None and not capacity.gpus else gpus  # MASKLAB_GPUS is for the workers
    return "cuda" if choose_gpus(capacity, workers=1, gpus=wanted) else "cpu"


def export(
    method: str,
    name: str,
    *,
    out: str,
    onnx: bool,
    split: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    location, name, folder = open_store(store), catalog.short_name(name), Location.parse(out)
    if name in catalog.BUILT_IN and not find_dataset(
        location, name, catalog.split_name(name, split)
    ):
        raise ConfigError(f"{location} has no sweeps on {name} yet. Run: masklab compare {name}")
    with working():
        dataset = catalog.open_dataset(location, name, split=split)
        card, stray = export_sweep(dataset, choose_sweep(dataset, method), folder, onnx=onnx)
    if stray is not None:
        say(f"ONNX Runtime agrees with the model to {stray:.1g}.")
    _show(card, folder, split_label(dataset), as_json, onnx_difference=stray)


def _show(card: Card, folder: Location, label: str, as_json: bool, **more: float | None) -> None:
    if as_json:
        shown = card.model_dump(mode="json", exclude={"usual", "scores"})
        scores = {part: card.scores.get(part) for part in ("validation", "test")}
        show_json({"model": folder.uri, **shown, **scores, **more})
        return
    scores_shown = "; ".join(
        f"{part} {scores_text(own)}" for part, own in list(card.scores.items())[:2]
    )
    show(f"{card.name} on {label}: {scores_shown}", "bold")
    if card.verdict:
        show(card.verdict)
    show(f"Model: {folder}")


def pretrain(
    names: list[str],
    settings: list[str],
    *,
    out: str,
    steps: int,
    seed: int,
    gpus: float | None,
    store: str | None,
    as_json: bool,
) -> None:
    check_destination(file := Location.parse(out))
    device, given = local_device(gpus), parse_assignments(settings)
    for key in given:
        if MaskTab.setting_name(key, source="--set") in _OF_FINE_TUNING:
            raise ConfigError(f"--set {key} does not apply to pretraining. Give it to finetune.")
    method = MaskTab.configure(untuned(MaskTab, on_gpu=device == "cuda") | given)
    with working():
        datasets = [open_dataset(open_store(store), name) for name in dict.fromkeys(names)]
        with bar("Pretraining") as update:
            context = Context(
                seed=seed,
                world=World(device=torch.device(device)),
                report=lambda progress: update(progress.share_done, progress.stage),
            )
            pretrained = Pretrained.on(datasets, method, context, steps=steps)
        pretrained.save(file)
    if as_json:
        shown = pretrained.about.model_dump(include={"datasets", "steps", "settings"})
        show_json({"model": file.uri, **shown})
        return
    show(f"masktab, pretrained on {', '.join(pretrained.about.datasets)}: {file}", "bold")
    show("Teach it a table with: masklab finetune FILE DATASET --out DIR")


def finetune(
    model: str,
    name: str,
    settings: list[str],
    *,
    out: str,
    seed: int,
    gpus: float | None,
    split: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    check_replaceable(folder := Location.parse(out))
    given, device = parse_assignments(settings), local_device(gpus)
    with working():
        start = _load_start(Location.parse(model))
        introduce(dataset := open_dataset(open_store(store), name, split))
        with bar("Fine-tuning") as update:
            fit = partial(
                fitting.Fit,
                dataset=dataset.label,
                split=dataset.info.splits[dataset.split].recipe,
                seed=seed,
                device=device,
                report=lambda progress: update(progress.share_done, progress.stage),
            )
            if isinstance(start, Pretrained):
                train, val = (pa.concat_tables(dataset.shards(part)) for part in ("train", "val"))
                own = fit(schema=dataset.schema, train=train, val=val)
                tuned = own.from_other_tables(start, given)
            else:
                parser = replace(start.parser, schema=(schema := _schema(start, dataset)))
                train, val = (_rows(parser, dataset, part) for part in ("train", "val"))
                tuned = fit(schema=schema, train=train, val=val).from_pretrained(start, given)
        fitting.save(tuned, folder)
    _show(tuned.exported_card("finetune"), folder, split_label(dataset), as_json)


def _load_start(model: Location) -> Predictor | Pretrained:
    if is_pretrained_file(model):
        return Pretrained.load(model)
    fitting.encoder_of(predictor := Predictor.load(model))
    return predictor


def _schema(pretrained: Predictor, dataset: PreparedDataset) -> Schema:
    old, new = pretrained.schema, dataset.schema
    schema = fitting.with_new_target(old, new)
    if absent := [name for name in pretrained.columns if name not in new.features]:
        raise DataError(
            f"{dataset.label} lacks the pretrained model's {some(absent)}. "
            "Prepare it with those columns, even if they are empty."
        )
    if unused := [name for name in new.features if name not in old.features]:
        say(f"Note: the pretrained model has no place for {some(unused)}.", "yellow")
    return schema


def _rows(parser: Parser, dataset: PreparedDataset, part: str) -> pa.Table:
    """Parsed again, since a small table may have typed a column otherwise."""
    stored, schema = pa.concat_tables(dataset.shards(part)), dataset.schema
    raw = dict(zip(stored.column_names, stored.columns, strict=True))
    for name in schema.parsing.dates:
        raw[name] = (
            pc.round(pc.multiply(raw[name], 86_400e6)).cast(pa.int64()).cast(pa.timestamp("us"))
        )
    rows = parser.parse(pa.table(raw))
    for name in filter(None, (schema.target, schema.roles.weight)):
        rows = rows.append_column(name, stored[name])
    return rows
