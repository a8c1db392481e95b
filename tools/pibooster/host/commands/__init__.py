# SPDX-License-Identifier: GPL-2.0-only
"""The host commands: status, watch, on, off and doctor."""
