"""Figures as text."""

import pytest

from masklab.report.numbers import difference_text
from masklab.stats.intervals import Interval


@pytest.mark.parametrize(
    ("figures", "text"),
    [
        ((-6.8594e-05, -0.0015, 0.0014), "-0.0001 (-0.0015 to +0.0014)"),
        ((0.002, -1e-6, 0.004), "+0.0020 (-0.0000 to +0.0040)"),
        ((2e-6, 1e-6, 3e-6), "+2e-06 (+1e-06 to +3e-06)"),
    ],
)
def test_an_interval_has_the_digits_that_its_width_calls_for(figures, text):
    assert difference_text(Interval(*figures)) == text
