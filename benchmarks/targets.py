"""masktab-plus against its targets, on six real tables. About four hours on one core.

Usage: python benchmarks/targets.py STORE DATA [--tables A,B]

DATA holds the files that `targets_runs.py` names, at any depth. What STORE holds already is kept.
Errors are of test rows, as means over three seeds. The best GBDT is the one with the least such
error on each table, which favours the trees. `CAVEATS` has what may favour masktab-plus.
"""

import argparse
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import targets_runs as runs
import transfer
from ranking import GBDTS, latest
from scipy.stats import rankdata

from masklab.storage import Location

PLUS, MASKED = "masktab-plus", "masked lightgbm"
RANKED = [PLUS, *GBDTS, "tabm", "masktab"]
CAVEATS = """
masktab-plus was designed on these tables' validation rows. CatBoost's search leaves out its slowest
settings. On the large tables its defaults have quicker category statistics, XGBoost's search keeps
the default learning rate, and TabM has less patience than its own. The masked LightGBM is not tuned
anew. Four of the five models that rank the columns by importance are trees."""

Errors = dict[str, dict[str, float]]  # by table, and then by method
Target = tuple[str, str, str, bool | None]  # measure, target, found, and whether that meets it


def saved(errors: Errors, method: str, rivals: list[str]) -> float:
    """The share of the best rival's error, on average."""
    return statistics.fmean(
        1 - own[method] / min(own[rival] for rival in rivals) for own in errors.values()
    )


def less(share: float) -> str:
    return f"{abs(share):.1%} {'less' if share >= 0 else 'more'}"


def mean_ranks(errors: Errors) -> dict[str, float]:
    ranks = rankdata([[own[method] for method in RANKED] for own in errors.values()], axis=1)
    return dict(zip(RANKED, ranks.mean(axis=0).tolist(), strict=True))


def tuned_targets(tuned: Errors) -> Iterator[Target]:
    ranks = mean_ranks(tuned)
    own, rival = ranks.pop(PLUS), min(ranks, key=ranks.__getitem__)
    found = f"{own:.2f}; {rival} {ranks[rival]:.2f}"
    yield "Tuned: mean rank of six methods", "the best", found, own < ranks[rival]
    n = sum(each[PLUS] <= min(each[gbdt] for gbdt in GBDTS) for each in tuned.values())
    yield "Tuned: at or below the best GBDT's error", "4 of 6", f"{n} of {len(tuned)}", n >= 4
    share = saved(tuned, "ensemble", GBDTS)
    yield "`ensemble` against the best GBDT", "3% less error", less(share), share >= 0.03


def default_target(defaults: Errors) -> Target:
    wins = {gbdt: sum(own[PLUS] < own[gbdt] for own in defaults.values()) for gbdt in GBDTS}
    found = ", ".join(f"{gbdt} {n}" for gbdt, n in wins.items())
    return "Defaults: below each GBDT's error", "5 of 6", found, min(wins.values()) >= 5


def absent_targets(absent: Errors) -> Iterator[Target]:
    share = saved(absent, PLUS, GBDTS)
    yield (
        "Top three columns absent: against the best GBDT",
        "10% less error",
        less(share),
        share >= 0.1,
    )
    yield (
        "The same, against LightGBM with its masking",
        "",
        less(saved(absent, PLUS, [MASKED])),
        None,
    )


def speed_targets(rates: Mapping[int, float], masktab: float) -> Iterator[Target]:
    gain = rates[runs.WIDE] / masktab
    yield f"Training rows/s over MaskTab, {runs.WIDE} columns", "50x", f"{gain:.0f}x", gain >= 50
    widths, seconds = zip(*((n, 1 / rate) for n, rate in rates.items()), strict=True)
    power = np.polyfit(np.log(widths), np.log(seconds), 1)[0]
    yield "Its cost, as a power of the columns", "1", f"{power:.2f}", power < 1.1


def transfer_target(found: Mapping[str, transfer.Errors]) -> Target:
    means = {t: {name: statistics.fmean(x) for name, x in own.items()} for t, own in found.items()}
    share = saved(means, transfer.PRETRAINED, [transfer.SCRATCH])
    return "Pretrained MaskTab against scratch, 200 labels", "", less(share), None


def print_errors(title: str, errors: Errors, notes: Mapping[tuple[str, str], str]) -> None:
    print(f"\n| {title} | {' | '.join(errors)} |\n|---|{'--:|' * len(errors)}")
    for method in next(iter(errors.values())):
        cells = [f"{own[method]:.4f}{notes.get((t, method), '')}" for t, own in errors.items()]
        print(f"| {method} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("store", type=Location.parse)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", default=",".join(runs.TABLES))
    given = parser.parse_args()
    store, names = given.store, list(dict.fromkeys(given.tables.split(",")))
    if len(names) < 2 or set(names) - set(runs.TABLES):
        parser.error(f"--tables takes two or more of {', '.join(runs.TABLES)}.")
    for name in names:
        runs.prepare(store, name, given.data)
    for name in names:
        runs.tune(store, name, RANKED)
    tuned = {name: runs.tuned_errors(store, name, [*RANKED, "ensemble"]) for name in names}
    defaults = {name: runs.default_errors(store, name) for name in names}
    absent = {name: runs.absent_errors(store, name) for name in names}
    across, (rates, masktab) = transfer.measure(store, names), runs.training_rates()

    print("| Measure | Target | Found | |\n|---|---|---|---|")
    for *cells, is_met in (
        *tuned_targets(tuned),
        default_target(defaults),
        *absent_targets(absent),
        *speed_targets(rates, masktab),
        transfer_target(across),
    ):
        outcome = "" if is_met is None else "met" if is_met else "**missed**"
        print(f"| {' | '.join(cells)} | {outcome} |")
    searches = {
        (name, method): f" ({len(result.trials)}, {runs.search_seconds(result):.0f} s)"
        for name in names
        for method, result in latest(store, name).items()
        if method in RANKED
    }
    print_errors("Tuned (trials, their time)", tuned, searches)
    print("\nMean ranks:", ", ".join(f"{m} {rank:.2f}" for m, rank in mean_ranks(tuned).items()))
    print_errors("Defaults", defaults, {})
    print_errors("Top three columns absent", absent, {})
    print("", *transfer.table(across), sep="\n")
    print("\nTraining rows/s on synthetic tables:", end=" ")
    print(*(f"{n} columns {rate:,.0f};" for n, rate in rates.items()), f"MaskTab {masktab:.1f}")
    print(CAVEATS)


if __name__ == "__main__":
    main()
