# SPDX-License-Identifier: GPL-2.0-only
"""Whether a build gains what the release does: a file of limits, and runs judged against it."""
