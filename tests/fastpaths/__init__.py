# SPDX-License-Identifier: GPL-2.0-only
"""The fast paths change nothing that a process sees or that Xen accepts."""
