"""The statistics against independent libraries, and against simulations whose truth is known."""

import numpy as np
import pytest
import scipy.stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from masklab.metrics import METRICS, find_metric
from masklab.stats import ranks
from masklab.stats.bootstrap import Resampled, resample, schemes, spans
from masklab.stats.intervals import interval, over_seeds
from masklab.stats.scores import score


def sample(task, n_rows=600, seed=0):
    """Labels, two models' predictions, and weights."""
    random = np.random.default_rng(seed)
    weight = random.uniform(0.2, 3, n_rows)
    if task == "regression":
        y = 1e6 + random.normal(size=n_rows)
        return y, *(y + random.normal(size=(2, n_rows))), weight
    n_classes = 2 if task == "binary" else 4
    y = random.choice(n_classes, n_rows, p=np.arange(n_classes, 0, -1) / sum(range(n_classes + 1)))
    logits = np.eye(n_classes)[y] + random.normal(size=(2, n_rows, n_classes)).round(1)  # with ties
    return y, *scipy.special.softmax(logits, axis=-1), weight


def ks(y, p, sample_weight):
    false_rate, true_rate, _ = metrics.roc_curve(y, p[:, 1], sample_weight=sample_weight)
    return np.abs(true_rate - false_rate).max()


THEIRS = {
    "auc": lambda y, p, **w: metrics.roc_auc_score(y, p[:, 1], **w),
    "gini": lambda y, p, **w: 2 * metrics.roc_auc_score(y, p[:, 1], **w) - 1,
    "pr_auc": lambda y, p, **w: metrics.average_precision_score(y, p[:, 1], **w),
    "ks": ks,
    "accuracy": lambda y, p, **w: metrics.accuracy_score(y, p.argmax(axis=1), **w),
    "macro_f1": lambda y, p, **w: metrics.f1_score(y, p.argmax(axis=1), average="macro", **w),
    "logloss": metrics.log_loss,
    "brier": metrics.brier_score_loss,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
}


@pytest.mark.parametrize(("metric", "task"), [(k, t) for k, m in METRICS.items() for t in m.tasks])
def test_each_metric_is_scikit_learns(metric, task):
    y, values, _, weight = sample(task)
    expected = THEIRS[metric](y, values, sample_weight=weight)
    assert score(metric, y, values, weight) == pytest.approx(expected, rel=1e-9)


def test_a_metric_is_found_as_people_write_it():
    written = ["log-loss", "PR-AUC", "Macro F1", "R²", "r2", "brier", "ROC_AUC"]
    expected = ["logloss", "pr_auc", "macro_f1", "r2", "r2", "brier", "auc"]
    assert list(map(find_metric, written)) == expected


@pytest.mark.parametrize(
    ("metric", "task"), [("auc", "binary"), ("ks", "binary"), ("rmse", "regression")]
)
def test_the_interval_of_a_difference_is_scipys_paired_bootstrap(metric, task):
    y, one, other, weight = sample(task, 1500)
    ways = schemes(len(y), None, None)
    ours = interval(*(resample(metric, y, values, weight, ways) for values in (one, other)))

    def difference(rows):
        return np.subtract(*(score(metric, y[rows], x[rows], weight[rows]) for x in (one, other)))

    theirs = scipy.stats.bootstrap(
        [np.arange(len(y))], difference, n_resamples=1000, method="percentile", rng=0
    ).confidence_interval
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=0.1 * (theirs.high - theirs.low))


def test_where_only_seeds_vary_the_interval_is_welchs():
    one, other = np.array([0.81, 0.84, 0.80, 0.83]), np.array([0.78, 0.79, 0.785])
    sides = (Resampled(seeds, np.zeros((1, 10)), np.array([100.0])) for seeds in (one, other))
    ours = interval(*sides, n_comparisons=5)
    theirs = scipy.stats.ttest_ind(one, other, equal_var=False).confidence_interval(0.99)
    assert (ours.low, ours.high) == pytest.approx(theirs)
    alone = over_seeds(one)
    assert (alone.low, alone.high) == pytest.approx(
        scipy.stats.ttest_1samp(one, 0).confidence_interval()
    )


def test_too_few_groups_or_positives_give_no_interval():
    y, one, other, weight = sample("binary")
    for labels, group in ((y, np.arange(600) % 2), (np.arange(600) < 2, None)):
        ways = schemes(600, group, None)
        found = interval(*(resample("auc", labels * 1, x, weight, ways) for x in (one, other)))
        assert (found.low, found.outcome("auc")) == (None, "no detectable difference")


def test_one_moment_is_never_parted():
    time = np.repeat([5.0, 1, 3, 2], [50, 10, 30, 10])
    assert spans(time, 4).tolist() == [2] * 50 + [0] * 10 + [1] * 30 + [0] * 10


def claims(random, ways, block, *, luck, n_methods=1, planted=0.0, n_seeds=3):
    """Whether any method is said to differ. All are equally good, but for `planted`.

    A method's error has a part for each row and for each block, and each seed is a bit off.
    """
    y, sides = np.zeros(len(block)), []
    for index in range(1 + n_methods):
        scale = np.exp(0.5 * random.normal(size=block.max() + 1))[block] * (1 - planted * index)
        own = scale * random.normal(size=len(y))
        runs = [own * np.exp(luck * random.normal()) for _ in range(n_seeds)]
        sides.append(Resampled.over_seeds([resample("mae", y, x, y + 1, ways) for x in runs]))
    found = [interval(side, sides[0], n_comparisons=n_methods) for side in sides[1:]]
    return [outcome for each in found if (outcome := each.outcome("mae"))[:2] != "no"]


ROWS = np.arange(400)
CASES = {
    "rows": ({"luck": 0.0}, ROWS, schemes(400, None, None)),
    "seeds": ({"luck": 0.2}, ROWS, schemes(400, None, None)),
    "many methods": (
        {"luck": 0.02, "n_methods": 5, "n_seeds": 2},
        ROWS[:200],
        schemes(200, None, None),
    ),
    "groups": ({"luck": 0.0}, ROWS // 10, schemes(400, ROWS // 10, None)),
    "time": ({"luck": 0.0}, ROWS // 20, schemes(400, None, ROWS * 1.0)),
}


@pytest.mark.parametrize("case", CASES)
def test_equal_models_are_told_apart_in_about_5_percent_of_cases_at_most(case):
    options, block, ways = CASES[case]
    random = np.random.default_rng(0)
    rate = np.mean([bool(claims(random, ways, block, **options)) for _ in range(600)])
    print(f"{case}: {rate:.1%}")  # docs/verdict.md has these
    assert 0.01 <= rate <= 0.07


def test_ignoring_the_groups_would_claim_far_more():
    random, ways = np.random.default_rng(0), schemes(400, None, None)
    assert np.mean([bool(claims(random, ways, ROWS // 10, luck=0)) for _ in range(200)]) > 0.15


def test_a_planted_difference_is_found_with_its_sign():
    random, ways = np.random.default_rng(0), schemes(400, None, None)
    found = [claims(random, ways, ROWS, luck=0.02, planted=0.3) for _ in range(100)]
    assert found.count(["better"]) >= 90
    assert ["worse"] not in found


def test_equal_classifiers_with_few_positives_are_seldom_told_apart_by_auc():
    random, ways, outcomes = np.random.default_rng(0), schemes(120, None, None), []
    y = (np.arange(120) < 20) * 1
    for _ in range(400):
        scores = y + random.normal(size=120) + 0.5 * random.normal(size=(2, 120))
        sides = (resample("auc", y, np.stack([-x, x], 1), np.ones(120), ways) for x in scores)
        outcomes.append(interval(*sides).outcome("auc"))
    assert 0.93 <= outcomes.count("no detectable difference") / 400 < 1


def test_ranks_and_elo_are_scipys_and_a_logistic_regressions():
    merits = np.random.default_rng(0).integers(0, 4, (9, 5)) + np.arange(5) // 2
    places = scipy.stats.rankdata(-merits, axis=1).mean(axis=0)
    assert ranks.mean_ranks(merits) == pytest.approx(places)
    assert ranks.win_rates(merits) == pytest.approx((5 - places) / 4)

    won = ranks.wins(merits).sum(axis=0) + ranks.PRIOR_GAMES / 8
    winner, loser = np.nonzero(1 - np.eye(5))
    games = np.eye(5)[winner] - np.eye(5)[loser]
    model = LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-10, max_iter=1000)
    model.fit(np.vstack([games, -games]), np.repeat([1, 0], 20), np.tile(won[winner, loser], 2))
    ratings = ranks.elo_intervals(merits)
    expected = 1000 + 400 / np.log(10) * (model.coef_[0] - model.coef_.mean())
    assert [each.value for each in ratings] == pytest.approx(expected, abs=0.01)
    assert all(each.low < each.value < each.high for each in ratings)


def test_a_method_that_always_wins_has_a_finite_rating():
    ratings = [each.value for each in ranks.elo_intervals(np.tile(np.arange(25), (8, 1)))]
    assert ratings == sorted(ratings)
    assert np.mean(ratings) == pytest.approx(1000)


@pytest.mark.parametrize("n_methods", [2, 4, 26])
def test_the_critical_difference_is_from_scipys_studentized_range(n_methods):
    q = scipy.stats.studentized_range.ppf(0.95, n_methods, np.inf) / np.sqrt(2)
    spread = np.sqrt(n_methods * (n_methods + 1) / (6 * 14))
    assert ranks.critical_difference(n_methods, 14) == pytest.approx(q * spread, rel=1e-4)
