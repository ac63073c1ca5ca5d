"""One dataset's ranking, with its verdict."""

from collections import Counter
from dataclasses import dataclass, field

from masklab.data.prepared import PreparedDataset
from masklab.data.schema import Origin, labelled
from masklab.errors import StoreError, listed
from masklab.experiments.evidence import Evidence
from masklab.experiments.folds import Combined, latest_complete
from masklab.experiments.published import Published, published_on
from masklab.experiments.results import SweepResult
from masklab.experiments.verdict import Verdict, judge
from masklab.methods import ENSEMBLE, METHODS
from masklab.metrics import METRICS, merit
from masklab.runs.spec import RunRecord


@dataclass(frozen=True, kw_only=True)
class Row:
    method: str
    rank: int
    test: float  # mean over seeds and folds
    std: float | None  # over seeds; None for one seed
    fold_std: float | None  # over folds; None without them
    validation: float
    seeds: int
    trials: int
    seconds: float
    sweep: str
    remarks: list[str]
    results: list[str] = field(default_factory=list)  # its files in the store, by fold


@dataclass(frozen=True, kw_only=True)
class Board:
    name: str
    split: str | None  # unless it is on the default split, or on all folds
    folds: int
    origin: Origin
    fingerprint: str
    metric: str
    log_target: bool
    test_rows: int  # of all folds
    rows: list[Row]
    notes: list[str]
    tuned_on: str | None = None  # the metric of the sweeps, if it is another
    verdict: Verdict | None = None
    unranked: dict[str, str] = field(default_factory=dict)  # why, in a word, by method
    published: list[Published] = field(default_factory=list)

    @property
    def label(self) -> str:
        return labelled(self.name, self.origin)


def build_board(
    folds: list[PreparedDataset],
    results: list[SweepResult],
    metric: str | None = None,
    *,
    reference: str | None = None,
    file: str | None = None,
) -> Board:
    """`results` run from old to new. The verdict is against `file`, or the method `reference`."""
    dataset, schema = folds[0], folds[0].schema
    scored, unranked, notes = _latest(folds, results)
    if metric and schema.task not in METRICS[metric].tasks:
        notes.append(f"{METRICS[metric].title} does not apply to its task, {schema.task}.")
        metric = None
    evidence = Evidence.of(folds, metric or schema.metric)
    if metric not in (None, schema.metric) and not evidence.is_defined:
        notes.append(f"{METRICS[evidence.metric].title} is undefined here: the target is constant.")
        evidence = Evidence.of(folds, schema.metric)
    metric = evidence.metric
    if metric != schema.metric:
        notes.append(f"Settings and stopping points were chosen by {METRICS[schema.metric].title}.")
        for name in list(scored):
            try:
                scored[name] = evidence.rescored(scored[name])
            except StoreError as error:
                notes.append(f"{name} is not ranked, as its predictions cannot be read. {error}")
                unranked[name] = "damaged"
                del scored[name]
    is_one_fold = len(folds) < len(dataset.folds)
    title = f"{dataset.title}/{dataset.split}" if is_one_fold else dataset.title
    return Board(
        name=title,
        split=None if title == dataset.info.name else dataset.split,
        folds=len(folds),
        origin=dataset.info.origin,
        fingerprint=dataset.info.fingerprint,
        metric=metric,
        log_target=schema.log_target,
        test_rows=sum(fold.rows["test"] for fold in folds),
        rows=(rows := _rows(scored, metric)),
        notes=notes,
        tuned_on=None if metric == schema.metric else schema.metric,
        verdict=judge(evidence, {r.method: scored[r.method] for r in rows}, reference, file),
        unranked=unranked,
        published=published_on(dataset, metric),
    )


def _latest(
    folds: list[PreparedDataset], results: list[SweepResult]
) -> tuple[dict[str, Combined], dict[str, str], list[str]]:
    """By name, the sweep to rank or why there is none; and notes on those passed over."""
    scored, unranked, notes = {}, {}, []
    for name, latest in {result.name: result for result in results}.items():
        own = [result for result in results if result.name == name]
        combined, lacking = latest_complete(own, [fold.split for fold in folds])
        if combined:
            scored[name] = combined
        else:
            unranked[name] = "failed" if latest.error else "incomplete" if lacking else "untested"
        reasons = [] if latest.test else [latest.error or "It ran with --no-test."]
        if lacking:
            reasons.append(
                f"It lacks {', '.join(lacking)}: only folds swept with the same space count "
                "together, and --split runs one."
            )
        if reasons:
            earlier = ["Its row is from an earlier sweep."] if combined else []
            notes.append(" ".join([f"{name}'s latest sweep is not ranked.", *reasons, *earlier]))
    return scored, unranked, notes


def _rows(scored: dict[str, Combined], metric: str) -> list[Row]:
    tests = {name: result.test[metric] for name, result in scored.items() if result.test}
    rows = [
        Row(
            method=name,
            rank=1 + sum(merit(metric, x) > merit(metric, tests[name]) for x in tests.values()),
            test=tests[name],
            std=result.seed_std(metric),
            fold_std=result.fold_std(metric),
            validation=result.validation(metric),
            seeds=len(result.seeds),
            trials=result.n_trials,
            seconds=result.seconds,
            sweep=result.sweep,
            remarks=_remarks(result),
            results=[fold.key for fold in result.folds],
        )
        for name, result in scored.items()
    ]
    return sorted(rows, key=lambda row: (row.rank, row.method))


def _remarks(result: Combined) -> list[str]:
    """Counted over all folds."""
    records = [final.record for fold in result.folds for final in fold.finals]
    trials = [trial for fold in result.folds for trial in fold.trials]
    n_wanted = sum(fold.seeds_wanted for fold in result.folds)
    counts = {
        "cut short by the clock": (
            "seed",
            sum((r.status, r.stopped_by) == ("done", "clock") for r in records),
        ),
        "left out for time": (
            "seed",
            n_wanted - sum(r.status != "pruned" for r in records),
        ),
        "lost": ("seed", sum(r.status == "failed" for r in records)),
        "failed": ("trial", sum(trial.status == "failed" for trial in trials)),
    }
    where = f" over {len(result.folds)} folds" if len(result.folds) > 1 else ""
    entry = METHODS.get(result.folds[0].method)
    return [
        *([entry.caveat] if entry and entry.caveat else []),
        *filter(None, [records[0].sample]),
        *([_weights_text(records)] if result.folds[0].method == ENSEMBLE else []),
        *(f"{n} {noun}{'s' * (n > 1)} {what}{where}" for what, (noun, n) in counts.items() if n),
    ]


def _weights_text(records: list[RunRecord]) -> str:
    """An ensemble's, as means over seeds and folds."""
    weights = sum((Counter(record.spec.config["weights"]) for record in records), Counter[str]())
    return listed([f"{total / len(records):.0%} {name}" for name, total in weights.most_common()])
