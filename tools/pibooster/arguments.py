# SPDX-License-Identifier: GPL-2.0-only
"""Argument types that several commands share."""

import argparse
import math

_LARGEST = 10**9  # far beyond any use, and within what the system's timers take


def positive_int(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= _LARGEST):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {_LARGEST}")
    return int(text)


def non_negative_number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= _LARGEST:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {_LARGEST}")
    return value


def positive_number(text: str) -> float:
    value = non_negative_number(text)
    if value == 0:
        raise argparse.ArgumentTypeError("must be more than 0")
    return value
