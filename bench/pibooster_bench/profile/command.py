# SPDX-License-Identifier: GPL-2.0-only
"""Any command, with the plugin counting from its start to its end."""

from __future__ import annotations

from pathlib import Path

from pibooster.lab import guest_program
from pibooster.target import Command, Target, argv_of

_SOURCE = Path(__file__).with_name("counted.c")


class CountedCommand:
    """Puts counted.c into `folder` on the target."""

    def __init__(self, target: Target, folder: str) -> None:
        self._target, self._program, self._size = target, f"{folder}/counted", f"{folder}/resident"
        target.put(self._program, guest_program(_SOURCE, "-static").read_bytes(), 0o755)

    def argv(self, command: Command) -> list[str]:
        return [self._program, self._size, *argv_of(command)]

    def resident_kib(self) -> int:
        """The peak of the last command's largest process."""
        return int(self._target.get(self._size))
