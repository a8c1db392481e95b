# SPDX-License-Identifier: GPL-2.0-only
"""The two places where suites run: the lab, and the host that the command was started on."""
