# SPDX-License-Identifier: GPL-2.0-only
"""The lab itself, and the commands that run in it."""
