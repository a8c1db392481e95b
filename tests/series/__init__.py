# SPDX-License-Identifier: GPL-2.0-only
"""Each patch series applies and compiles."""
