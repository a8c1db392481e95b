# SPDX-License-Identifier: GPL-2.0-only
"""The programs that the lab needs on the host."""

import os
import shutil

from pibooster.lab.errors import LabEnvironmentError

_PACKAGES = {
    "debugfs": "e2fsprogs",
    "fakeroot": "fakeroot",
    "gcc": "gcc",
    "mke2fs": "e2fsprogs",
    "mmdebstrap": "mmdebstrap",
    "newuidmap": "uidmap",
    "setpriv": "util-linux",
}


def host_tool(name: str) -> str:
    """Return a program's path, or name the package to install."""
    path = shutil.which(name) or shutil.which(name, path=os.pathsep.join(("/usr/sbin", "/sbin")))
    if path is None:
        raise LabEnvironmentError(f"the lab needs {name}. Run: sudo apt-get install {_PACKAGES[name]}")
    return path
