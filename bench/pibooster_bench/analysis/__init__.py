# SPDX-License-Identifier: GPL-2.0-only
"""From stored steps to means, ratios, verdicts and tables."""
