# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster off`."""

import argparse

from pibooster.host import lock, ptcache
from pibooster.host.machine import Machine


def register(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Needs root, and lasts until reboot; the boot parameter is xen_ptcache=auto|on|off."
    parser.set_defaults(run=run)


def run(_args: argparse.Namespace) -> int:
    machine = Machine()
    with lock.exclusive(machine):
        ptcache.switch(machine, enabled=False)
    print("Page-table cache: off")
    return 0
