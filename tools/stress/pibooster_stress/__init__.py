# SPDX-License-Identifier: GPL-2.0-only
"""Loads that keep making and freeing page tables: Firefox, and browserless ones."""
