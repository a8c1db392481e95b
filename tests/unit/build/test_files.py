# SPDX-License-Identifier: GPL-2.0-only
"""Changes to files, by builds that run side by side."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pibooster.build import files


def test_two_builds_can_make_the_same_link_at_once(tmp_path):
    path, target = tmp_path / "patched/bzImage", Path("../current/bzImage")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: files.link(path, target), range(1000)))
    assert path.readlink() == target
    assert list(path.parent.iterdir()) == [path]
