# SPDX-License-Identifier: GPL-2.0-only
"""PiBooster's tests. docs/dev/testing.md says what is where."""

import pkgutil

import pytest

# So that a helper's assertion shows its values, as a test's does.
pytest.register_assert_rewrite(*(f"tests.{module.name}" for module in pkgutil.iter_modules(__path__)))
