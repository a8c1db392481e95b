# SPDX-License-Identifier: GPL-2.0-only
"""Xen's C libraries, through ctypes, so that asking Xen creates no process."""
