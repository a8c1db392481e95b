# SPDX-License-Identifier: GPL-2.0-only
"""Suites that look at one mechanism: the flush rate, an allocation, a fork, the cache's own work."""
