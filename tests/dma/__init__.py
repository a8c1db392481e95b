# SPDX-License-Identifier: GPL-2.0-only
"""No device can write to a page table, or to a frame that has left its domain."""
