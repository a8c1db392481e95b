# SPDX-License-Identifier: GPL-2.0-only
"""Installed from a wheel or a git URL, pibooster has all its files and works from any folder."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from pibooster.build.steps import capture
from pibooster.paths import cache_dir

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
#: Each shipped folder of the checkout, and its place in site-packages.
SHIPPED = {
    "tools/pibooster": "pibooster",
    "tools/stress/pibooster_stress": "pibooster_stress",
    "bench/pibooster_bench": "pibooster_bench",
    "xen-patches": "pibooster/xen-patches",
    "linux-patches": "pibooster/linux-patches",
    "docs": "pibooster/docs",
}
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A git repository of the checkout as it is now, so that uncommitted work is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    listed = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", ":!results"]
    for name in capture(listed, cwd=CHECKOUT).splitlines():
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=no"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        capture([*git, *command], cwd=folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request: pytest.FixtureRequest, repository: Path, tmp_path_factory) -> Path:
    """The site-packages of a new virtual environment, which borrows this one's libraries."""
    home = tmp_path_factory.mktemp(request.param)
    capture([sys.executable, "-m", "venv", "--without-pip", home])
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        capture([*PIP, "wheel", "--no-deps", "--wheel-dir", home, repository])
        source = str(next(home.glob("*.whl")))
    capture([*PIP, "--python", home / "bin/python", "install", "--no-deps", "--no-compile", source])
    (packages,) = home.glob("lib/python*/site-packages")
    # A folder named here has its own .pth files ignored, and with them the editable checkout.
    (packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    return packages


def pibooster(installed: Path, folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["PIBOOSTER_CACHE"] = str(cache_dir())
    command = [installed.parents[2] / "bin/pibooster", *arguments]
    return subprocess.run(command, cwd=folder, env=env, input="", capture_output=True, text=True)


def test_every_file_travels(repository, installed):
    for source, place in SHIPPED.items():
        found = [path for path in (repository / source).rglob("*") if path.is_file()]
        assert found
        for path in found:
            copy = installed / place / path.relative_to(repository / source)
            assert copy.read_bytes() == path.read_bytes()
    assert (installed / "pibooster/CHANGELOG.md").read_bytes() == (repository / "CHANGELOG.md").read_bytes()


def test_it_reads_its_own_patches(installed, tmp_path):
    script = "from pibooster.paths import series_dir; print(series_dir('xen', '4.17'))"
    folder = capture([installed.parents[2] / "bin/python", "-I", "-c", script], cwd=tmp_path)
    assert Path(folder.strip()) == installed / "pibooster/xen-patches/4.17"


def test_the_lab_runs_from_any_folder(installed, tmp_path, xen_release):
    command = "cat /sys/kernel/mm/xen_ptcache/enabled; pibooster --version; exit 7"
    done = pibooster(
        installed, tmp_path, "lab", "run", f"--xen-release={xen_release}", "--", "sh", "-c", command
    )
    assert (done.returncode, done.stdout.split()[:2]) == (7, ["1", "pibooster"]), done.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_main_job_and_the_packager_load(installed, tmp_path):
    assert pibooster(installed, tmp_path, "run", "--help").returncode == 0
    done = pibooster(installed, tmp_path, "deb", "--only=tools")
    assert done.returncode == 0, done.stderr
    (deb,) = tmp_path.glob("build/deb/pibooster_*.deb")
    contents = capture(["dpkg-deb", "--contents", deb])
    for name in ("linux-patches/6.12/series", "docs/guide/", "CHANGELOG.md"):
        assert f"./usr/lib/python3/dist-packages/pibooster/{name}" in contents
