# SPDX-License-Identifier: GPL-2.0-only
"""PiBooster's tests. docs/testing.md says what is where."""
