import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, roc_auc_score, root_mean_squared_error

from masklab.metrics import evaluate

rows = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 10), st.integers(1, 5)), max_size=30)


@given(rows)
def test_scores_equal_scikit_learns_with_ties_and_weights(drawn):
    y, tenths, weight = np.array([(0, 3, 1), (1, 3, 2), *drawn]).T
    p = tenths / 10
    scores = evaluate("binary", y, np.stack([1 - p, p], axis=1), weight)
    assert scores["auc"] == pytest.approx(roc_auc_score(y, p, sample_weight=weight))
    assert scores["accuracy"] == pytest.approx(accuracy_score(y, p > 0.5, sample_weight=weight))
    rmse = root_mean_squared_error(y, p, sample_weight=weight)
    assert evaluate("regression", y, p, weight) == {"rmse": pytest.approx(rmse)}
