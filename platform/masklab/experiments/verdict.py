"""Does a method beat the reference? A difference, its interval, and one plain sentence."""

from dataclasses import dataclass
from pathlib import PurePath

from masklab.errors import StoreError, listed
from masklab.experiments.evidence import Evidence
from masklab.experiments.folds import Combined
from masklab.experiments.reference import read_reference
from masklab.methods import ENSEMBLE
from masklab.metrics import METRICS, merit
from masklab.report.numbers import difference_text, duration_text
from masklab.stats.bootstrap import Resampled
from masklab.stats.intervals import LEVEL, Interval, Outcome, interval

GBDTS = ("xgboost", "lightgbm", "catboost")
UNEQUAL = 1.5  # the ratio of two budgets
TOO_FEW = "the test rows or groups are too few for an interval"
UNEQUAL_BUDGET = "unequal budget"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    method: str
    difference: Interval | None  # its score less the reference's
    outcome: Outcome | None  # None if its predictions are lost
    sentence: str
    caveats: list[str]

    @property
    def is_unequal(self) -> bool:
        return any(caveat.startswith(UNEQUAL_BUDGET) for caveat in self.caveats)


@dataclass(frozen=True, kw_only=True)
class Verdict:
    reference: str
    reason: str  # why it is the reference
    score: float  # its own
    headline: str
    comparisons: list[Comparison]
    notes: list[str]
    asked: str | None = None  # --reference, if it was given and applies


def judge(
    evidence: Evidence, scored: dict[str, Combined], reference: str | None, file: str | None
) -> Verdict | None:
    """None unless there is something to compare."""
    if len(scored) < (1 if file else 2):
        return None
    metric = evidence.metric
    notes: list[str] = []
    if file:
        name, reason, result = PurePath(file).name, "your model's scores", None
        values, notes = read_reference(file, evidence.test, metric)
        pairs = zip(evidence.test, values, strict=True)
        against = Resampled.over_folds([rows.resample(metric, own) for rows, own in pairs])
        others = scored
    else:
        name, reason = _choose(scored, metric, reference)
        result, others = scored[name], {key: x for key, x in scored.items() if key != name}
        try:
            against = evidence.resampled(result)
        except StoreError as error:
            assert result.test is not None
            return Verdict(
                reference=name,
                reason=reason,
                score=result.test[metric],
                headline=f"There is no verdict, as {name}'s test predictions cannot be read.",
                comparisons=[],
                notes=[str(error)],
            )
    # What one run shows need not hold for its method, so no sentence may hide that.
    shown = {name: name} | {n: n + " (one seed)" * (len(x.seeds) == 1) for n, x in scored.items()}
    comparisons = []
    for method, own in others.items():
        try:
            difference = interval(evidence.resampled(own), against, n_comparisons=len(others))
        except StoreError as error:
            difference = None
            notes.append(str(error))
        comparisons.append(
            Comparison(
                method=method,
                difference=difference,
                outcome=difference.outcome(metric) if difference else None,
                sentence=_sentence(shown[method], shown[name], difference, metric),
                caveats=_caveats(own, result)
                + [TOO_FEW] * bool(difference and difference.low is None),
            )
        )
    return Verdict(
        reference=name,
        reason=reason,
        score=against.mean,
        headline=_headline(shown[name], {shown[each.method]: each.outcome for each in comparisons}),
        comparisons=comparisons,
        notes=[_method_note(evidence, len(others)), *notes],
        asked=file or (reference if reference == name else None),
    )


def _choose(scored: dict[str, Combined], metric: str, wanted: str | None) -> tuple[str, str]:
    if wanted and wanted in scored:
        return wanted, "as you asked"
    trees = [name for name, result in scored.items() if result.folds[0].method in GBDTS]
    # In the order of their names, as that of `scored` comes from the test rows.
    best = max(sorted(trees or scored), key=lambda n: merit(metric, scored[n].validation(metric)))
    reason = (
        "the GBDT that is best on validation"
        if trees
        else "the best on validation, as no GBDT is ranked"
    )
    return best, reason + (f"; {wanted} has no result here" if wanted else "")


def _sentence(method: str, reference: str, difference: Interval | None, metric: str) -> str:
    if difference is None:
        return f"{method} cannot be compared with {reference}."
    figures = f"{METRICS[metric].title} {difference_text(difference)}"
    if difference.low is None:
        return f"The test rows are too few to tell {method} from {reference}: {figures}."
    if (outcome := difference.outcome(metric)) == "no detectable difference":
        return f"There is {outcome} between {method} and {reference}: {figures}."
    return f"{method} is {outcome} than {reference}: {figures}."


def _headline(reference: str, outcomes: dict[str, Outcome | None]) -> str:
    def those(outcome: Outcome) -> str:
        *first, last = [name for name in outcomes if outcomes[name] == outcome] or [""]
        if len(first) > 3:
            return f"{listed([*first, last], 3)} are"
        return f"{', '.join(first)} and {last} are" if first else last and f"{last} is"

    if not any(outcomes.values()):
        return f"No method can be compared with {reference}."
    better, worse = those("better"), those("worse")
    start = f"{better} better" if better else "No method is detectably better"
    return f"{start} than {reference}{f', and {worse} worse' if worse else ''}."


def _caveats(own: Combined, reference: Combined | None) -> list[str]:
    caveats = []
    if len(own.seeds) == 1 or (reference and len(reference.seeds) == 1):
        who = "it has" if len(own.seeds) == 1 else "the reference has"
        caveats.append(f"{who} one seed, so the interval leaves out the luck of training")
    if own.folds[0].method == ENSEMBLE:
        n_sweeps = len(own.folds[0].finals[0].record.spec.config["offered"])
        caveats.append(f"{UNEQUAL_BUDGET}: it draws on {n_sweeps} sweep{'s' * (n_sweeps > 1)}")
    elif reference and reference.folds[0].method != ENSEMBLE:
        (kind, amount, text), (other_kind, other, other_text) = _budget(own), _budget(reference)
        if kind != other_kind or max(amount, other) > UNEQUAL * min(amount, other):
            caveats.append(f"{UNEQUAL_BUDGET}: {text} against the reference's {other_text}")
    return caveats


def _budget(result: Combined) -> tuple[str, float, str]:
    """What it was allowed: time if that was bounded, and else trials."""
    for kind, words in (("minutes", ""), ("search_minutes", " of search")):
        if minutes := sum(getattr(fold, kind) or 0 for fold in result.folds):
            return kind, minutes, duration_text(60 * minutes) + words
    return "trials", result.n_trials, f"{result.n_trials} trial{'s' * (result.n_trials != 1)}"


def _method_note(evidence: Evidence, n_comparisons: int) -> str:
    roles = evidence.test[0].dataset.schema.roles
    units = f"groups of {roles.group!r}" if roles.group else "test rows"
    if any(len(rows.ways) > 1 and rows.ways[0] is not rows.ways[1] for rows in evidence.test):
        units += f", spans of {roles.time!r}"
    jointly = f" for all {n_comparisons} comparisons together" if n_comparisons > 1 else ""
    return f"Intervals hold at {LEVEL:.0%}{jointly}, from a paired bootstrap of {units}, and seeds."
