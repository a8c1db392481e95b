# SPDX-License-Identifier: GPL-2.0-only
"""Xen's C libraries and Linux's ioctls, through ctypes, so that asking creates no process."""
