"""Tests for models of your own. It needs pytest, and starts no Ray.

from raytrain.testing import ModelContract

class TestMine(ModelContract):
    model = "my_models:Mine"
"""

import pytest

pytest.register_assert_rewrite("raytrain.testing.contract")

from raytrain.testing.contract import ModelContract  # noqa: E402

__all__ = ["ModelContract"]
