"""The tests that every method must pass, for use in any package. They need pytest."""

import pytest

pytest.register_assert_rewrite("masklab.testing.contract")

from masklab.testing.contract import MethodContract  # noqa: E402

__all__ = ["MethodContract"]
