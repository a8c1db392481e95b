# SPDX-License-Identifier: GPL-2.0-only
"""Errors that the user can act on."""


class PiBoosterError(Exception):
    """A failure whose message names the cause and the remedy. The command prints it with no traceback."""

    exit_status = 1


class UsageError(PiBoosterError):
    """Arguments that parse, but make no sense together."""

    exit_status = 2
