# SPDX-License-Identifier: GPL-2.0-only
"""The two ways in which the lab itself fails."""

from pibooster.errors import PiBoosterError


class LabEnvironmentError(PiBoosterError):
    """The host lacks something that the lab needs. This says nothing about Xen or Linux."""


class LabCrashError(PiBoosterError):
    """The machine or a guest crashed, hung or went away. The message ends with its console's tail."""
