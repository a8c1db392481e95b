# SPDX-License-Identifier: GPL-2.0-only
"""Spin models of marking frames and of batching grants."""
