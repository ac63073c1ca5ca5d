"""The `sweep` and `compare` commands."""

from dataclasses import replace
from functools import partial
from typing import Any

from masklab.cli.console import show, show_json, show_table
from masklab.cli.datasets import open_dataset, read_dataset, write_dataset
from masklab.cli.ensembles import is_ensembles, sweep_ensemble
from masklab.cli.listings import leaderboard
from masklab.cli.sweeping import Ask as Ask
from masklab.cli.sweeping import Settings, run_sweeps
from masklab.cluster.site import Site
from masklab.config import check_name, parse_assignments
from masklab.data import catalog
from masklab.data.catalog import AnyDraft
from masklab.data.prepared import PreparedDataset, find_dataset
from masklab.data.schema import TableOptions
from masklab.errors import ConfigError, DataError, MaskLabError, RunError, suggest
from masklab.experiments.ensemble import check_config, ensemble_config
from masklab.experiments.folds import Combined
from masklab.experiments.heldout import HeldOut
from masklab.experiments.latest import latest_sweeps
from masklab.experiments.reference import check_reference, read_reference
from masklab.methods import ENSEMBLE, METHODS, RESERVED, find_method, method_summaries
from masklab.methods.base import Method
from masklab.metrics import METRICS, find_metric, unfit_metric
from masklab.report.tables import duration_text, score_text, scores_text, spread_text
from masklab.runs.fit import split_label
from masklab.runs.spec import model_folder
from masklab.storage import Location, check_folder, open_store


def sweep(
    method_name: str, dataset_name: str, ask: Ask, *, store: str | None, as_json: bool
) -> None:
    location, name = open_store(store), catalog.short_name(dataset_name)
    method = None if method_name == ENSEMBLE else find_method(method_name)
    if ask.name is not None:
        check_name(ask.name, of="sweep")
        if ask.name != method_name and ask.name in (*method_summaries(), *RESERVED[1:]):
            raise ConfigError(f"--name {ask.name} would pass for another method. Choose another.")
    catalog.check_available(location, name, ask.split)
    given = parse_assignments(ask.settings)
    get_dataset = partial(open_dataset, location, name, ask.split)
    result: Combined | MaskLabError
    if method:
        dataset, (result,) = run_sweeps({method: given}, name, get_dataset, ask, location)
    else:
        result = sweep_ensemble(dataset := get_dataset(), given, ask)
    if isinstance(result, MaskLabError):
        raise result
    if as_json:
        show_json(
            _document(result, location) | {"origin": dataset.info.origin, "minutes": ask.minutes}
        )
        return
    first, n_folds = result.folds[0], len(result.folds)
    label = f"{dataset.label}, mean of {n_folds} folds" if n_folds > 1 else split_label(dataset)
    tested = f"test {scores_text(result.test)}" if result.test else "test rows not scored"
    show(f"{first.name} on {label}: {tested} ({len(result.seeds)} of {ask.n_seeds} seeds)", "bold")
    if n_folds > 1:
        _show_folds(result, dataset.schema.metric)
    assert first.best is not None
    assert first.best.validation is not None
    where = f" on {first.split}" if n_folds > 1 else ""
    validation = scores_text(first.best.validation)
    chosen = f"Best of {len(first.trials)} trials" if method else "Blend"
    show(f"{chosen}{where}: validation {validation}")
    for member, weight in () if method else first.best.config["weights"].items():
        show(f"  {weight:4.0%} {member}")
    for key in first.space["start"]:
        value = first.best.config.get(key)
        show(f"  {key} = {value:.4g}" if isinstance(value, float) else f"  {key} = {value}")
    show(f"Model{where}: {model_folder(location, first.done[0].record)}")


def _show_folds(result: Combined, metric: str) -> None:
    header = ["Fold", "Test", "Validation", "Seeds", "Trials", "Time"]
    rows = [
        [
            fold.split,
            score_text(fold.test[metric]) if fold.test else "-",
            score_text(Combined([fold]).validation(metric)),
            str(len(fold.done)),
            str(len(fold.trials)),
            duration_text(fold.seconds),
        ]
        for fold in result.folds
    ]
    show_table(header, rows, figures=header[1:])
    if result.test:
        show(f"Spread over folds: {spread_text(result.fold_std(metric))}")


def _document(result: Combined, store: Location) -> dict[str, Any]:
    """Lists run over all folds. `best` is the first fold's: each has chosen its own."""
    folds: list[dict[str, Any]] = [
        fold.model_dump(mode="json", exclude={"finals", "error"})
        | {
            "test": fold.test,
            "seeds": [
                {"seed": f.record.spec.seed, "validation": f.record.validation, "test": f.test}
                for f in fold.done
            ],
            "models": [model_folder(store, final.record).uri for final in fold.done],
        }
        for fold in result.folds
    ]
    if len(folds) == 1:
        return folds[0] | {"folds": []}
    own = ("split", "sweep", "best", "test", "seeds", "models", "seconds")
    return folds[0] | {
        "sweep": result.sweep,
        "split": None,
        "test": result.test,
        "seconds": result.seconds,
        "finished": folds[-1]["finished"],
        "models": [model for fold in folds for model in fold["models"]],
        **{
            key: [entry | {"split": fold["split"]} for fold in folds for entry in fold[key]]
            for key in ("trials", "seeds")
        },
        "folds": [{key: fold[key] for key in own} for fold in folds],
    }


def compare(
    subject: str,
    options: TableOptions,
    *,
    methods: str,
    ask: Ask,
    out: str | None,
    store: str | None,
    as_json: bool,
    metric: str | None = None,
    reference: str | None = None,
) -> None:
    location = open_store(store)
    names = [name.strip() for name in methods.split(",") if name.strip()]
    if names == ["all"]:
        names = [*method_summaries(), ENSEMBLE]
    if not names:
        raise ConfigError(f"--methods is empty. {suggest('', METHODS)}")
    given = parse_assignments(ask.settings)
    blending = {
        key: given.pop(key) for key in list(given) if ENSEMBLE in names and is_ensembles(key)
    }
    config = ensemble_config(blending)
    settings = _deal(given, [find_method(name) for name in names if name != ENSEMBLE])
    metric = metric and find_metric(metric)
    if out:
        check_folder(Location.parse(out), flag="--out")
    # --split chooses among a dataset's splits, and says nothing of how to read a table.
    name, options = catalog.short_name(subject), replace(options, split=None)
    is_known = name in catalog.BUILT_IN or (not options.flags() and find_dataset(location, name))
    source = subject if catalog.is_file_name(subject) and not is_known else None
    if source:
        name = catalog.name_for_file(source)
        draft = read_dataset(location, name, source, replace(options, split=ask.split))
        words = ["--from", source, *options.words()]
        get_dataset = partial(_write_draft, location, draft, words, ask.split)
    else:
        catalog.check_available(location, name, ask.split)
        if flags := options.flags():
            raise DataError(
                f"{flags[0]} applies to a file, and {name} is a dataset with its options settled. "
                "Leave it out, or name the file."
            )
        get_dataset = partial(open_dataset, location, name, ask.split)

    def get_checked(site: Site | None = None) -> PreparedDataset:
        _check_verdict(dataset := get_dataset(site), ask, names, metric, reference)
        check_config(config, dataset)
        return dataset

    results: list[Combined | MaskLabError] = []
    if settings:
        bounded = replace(ask, always_bounded=True)
        dataset, results = run_sweeps(settings, name, get_checked, bounded, location)
    else:
        dataset = get_checked()
    errors = {
        m.name: r for m, r in zip(settings, results, strict=True) if isinstance(r, MaskLabError)
    }
    if errors and len(errors) == len(results):
        raise next(iter(errors.values()))
    if ENSEMBLE in names:
        try:
            results.append(sweep_ensemble(dataset, blending, ask))
        except MaskLabError as error:
            if not results:
                raise
            results.append(errors.setdefault(ENSEMBLE, error))
    leaderboard(
        [name],
        split=ask.split,
        metric=metric,
        reference=None if reference in errors else reference,
        out=out,
        store=store,
        as_json=as_json,
    )
    if errors:
        first = next(iter(errors.values()))
        raise RunError(f"{len(errors)} of {len(results)} methods gave no result. {first}")


def _check_verdict(
    dataset: PreparedDataset,
    ask: Ask,
    methods: list[str],
    metric: str | None,
    reference: str | None,
) -> None:
    """Refuse now what would else be refused once all the sweeps have run."""
    if metric and dataset.schema.task not in METRICS[metric].tasks:
        raise unfit_metric(metric, dataset.schema.task, dataset.label)
    if reference and reference not in methods:
        swept = [name for name, result in latest_sweeps(dataset).items() if result.test]
        if reference not in swept:
            check_reference(reference, list(dict.fromkeys(methods + swept)))
            folds = [dataset] if ask.split else dataset.folds
            rows = [HeldOut(fold, "test") for fold in folds]
            read_reference(reference, rows, metric or dataset.schema.metric)


def _write_draft(
    store: Location, draft: AnyDraft, words: list[str], split: str | None, site: Site | None
) -> PreparedDataset:
    dataset = write_dataset(store, draft, site, words=words)
    return replace(dataset, split=split or dataset.split)


def _deal(given: dict[str, Any], methods: list[type[Method[Any]]]) -> Settings:
    """Give each setting to every method that has it."""
    dealt: Settings = {method: {} for method in methods}
    for key, value in sorted(given.items(), key=lambda item: "." in item[0]):  # METHOD.KEY wins
        takers = [m for m in methods if key.removeprefix(f"{m.name}.") in m.setting_names()]
        if not takers:
            known = dict.fromkeys(name for method in methods for name in method.setting_names())
            raise ConfigError(f"--set: no method compared has {key!r}. {suggest(key, known)}")
        for method in takers:
            dealt[method][key] = value
    return dealt
