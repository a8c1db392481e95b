# SPDX-License-Identifier: GPL-2.0-only
"""Observe and control PiBooster on the running machine, with the standard library alone."""
