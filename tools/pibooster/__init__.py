# SPDX-License-Identifier: GPL-2.0-only
"""PiBooster: fast page-table management for Xen PV guests."""

__version__ = "0.3.0"
