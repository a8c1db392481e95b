# SPDX-License-Identifier: GPL-2.0-only
"""Kconfig fragments."""

import re
from collections.abc import Mapping
from pathlib import Path

from pibooster.errors import PiBoosterError

CONFIGS = Path(__file__).parent / "configs"
_OPTION = re.compile(r"^(?:(CONFIG_\w+)=(.*?)|# (CONFIG_\w+) is not set)\s*$", re.MULTILINE)


def read(*paths: Path) -> dict[str, str]:
    """The options in these files; later ones win."""
    options: dict[str, str] = {}
    for path in paths:
        found = _OPTION.findall(path.read_text(errors="replace")) if path.is_file() else []
        if not found:
            raise PiBoosterError(f"{path} is missing or sets no CONFIG_ option; give a Kconfig file")
        options |= {name or unset: value if name else "n" for name, value, unset in found}
    return options


def render(options: Mapping[str, str]) -> str:
    return "".join(
        f"# {name} is not set\n" if value == "n" else f"{name}={value}\n" for name, value in options.items()
    )


def check(config: Path, wanted: Mapping[str, str]) -> None:
    """Fail unless `config` has every wanted option: Kconfig drops those it can't satisfy without a word."""
    actual = read(config)
    if lost := [f"{name}={value}" for name, value in wanted.items() if actual.get(name, "n") != value]:
        raise PiBoosterError(
            f"Kconfig did not accept {', '.join(lost)}. Either this source lacks the option, or one that "
            f"it depends on is off: look it up with `make menuconfig` in {config.parent}, and add that one"
        )
