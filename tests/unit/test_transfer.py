# SPDX-License-Identifier: GPL-2.0-only
"""Files and folders reach a target and come back as they were, and overwrite nothing here."""

import os

import pytest

from pibooster import transfer
from pibooster.cli import main
from pibooster.errors import PiBoosterError, UsageError
from pibooster.target import LocalTarget
from pibooster.transfer import Parcel, fetch


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "-a földer"
    (root / "empty").mkdir(parents=True)
    (root / ".hidden").write_bytes(bytes(range(256)))
    (root / "tool").write_text("#!/bin/sh\n")
    (root / "tool").chmod(0o755)
    (root / "link").symlink_to("tool")
    return root


def test_a_folder_goes_there_and_back(folder, tmp_path):
    parcel = Parcel(folder)
    (folder / "tool").write_text("changed since")
    parcel.put(LocalTarget(), f"{tmp_path}/there/{parcel.name}")
    fetch(LocalTarget(), f"{tmp_path}/there/{folder.name}", back := tmp_path / "back")
    assert sorted(path.name for path in back.iterdir()) == [".hidden", "empty", "link", "tool"]
    assert (back / ".hidden").read_bytes() == bytes(range(256))
    assert (back / "tool").read_text() == "#!/bin/sh\n"
    assert os.access(back / "tool", os.X_OK)
    assert os.readlink(back / "link") == "tool"


def test_a_path_keeps_the_name_that_the_user_knows(folder, monkeypatch):
    monkeypatch.chdir(folder)
    paths = (folder / "link", folder / "empty" / "..", type(folder)("."))
    assert [Parcel(path).name for path in paths] == ["link", folder.name, folder.name]


@pytest.mark.parametrize("name", ["tool", "."])
def test_nothing_here_is_overwritten(folder, tmp_path, name):
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "tool").write_text("precious")
    with pytest.raises(PiBoosterError, match="File exists"):
        fetch(LocalTarget(), str(folder / name), tmp_path / "here" / name)
    assert (tmp_path / "here" / "tool").read_text() == "precious"


def test_too_much_is_refused(folder, monkeypatch):
    monkeypatch.setattr(transfer, "MOST_BYTES", 100)
    with pytest.raises(UsageError, match="copy a part"):
        Parcel(folder)


@pytest.mark.parametrize("command", [["run", "true"], ["shell"]])
def test_the_lab_refuses_to_fetch_over_a_file_before_it_boots(folder, monkeypatch, capsys, command):
    monkeypatch.chdir(folder)
    with pytest.raises(SystemExit, match="2"):
        main(["lab", *command, "--fetch", "out/tool"])
    assert "tool exists, and is never overwritten" in capsys.readouterr().err
