# SPDX-License-Identifier: GPL-2.0-only
"""Files and folders on their way to a target, and back."""

import contextlib
import io
import os
import stat
import subprocess
import tarfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pibooster.errors import PiBoosterError, UsageError
from pibooster.target import Target

#: A parcel is held in memory, and must fit on a lab guest's disk.
MOST_BYTES = 2 << 30

_UNPACK = 'mkdir -p -- "$0" && tar --extract --no-same-owner --file=- --directory="$0"'
# Prints a file's permissions, or the path of an archive of a folder.
_PREPARE = """
[ -e "$0" ] || { echo "there is no such file or folder" >&2; exit 1; }
[ -d "$0" ] || exec stat --dereference --format=%a -- "$0"
archive=$(mktemp --tmpdir=/var/tmp) || exit
tar --create --file="$archive" --directory="$0" . || { rm -f "$archive"; exit 1; }
echo "$archive"
"""


class Parcel:
    """A file or a folder, as it was when this was made. Links inside a folder stay links."""

    def __init__(self, source: Path) -> None:
        self.name = Path(os.path.abspath(source)).name
        self._source = source
        self._size = 0
        try:
            status = source.stat()
            self._mode = status.st_mode
            if stat.S_ISDIR(self._mode):
                archive = io.BytesIO()
                with tarfile.open(fileobj=archive, mode="w") as tar:
                    tar.add(source.resolve(), ".", filter=self._admit)
                self._data = archive.getvalue()
            elif stat.S_ISREG(self._mode):
                self._count(status.st_size)
                self._data = source.read_bytes()
            else:
                raise UsageError(f"cannot copy {source}: it is neither a file nor a folder")
        except OSError as error:
            raise UsageError(f"cannot copy {error.filename or source}: {error.strerror}") from error

    def _admit(self, member: tarfile.TarInfo) -> tarfile.TarInfo:
        self._count(member.size)
        return member

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MOST_BYTES:
            raise UsageError(f"cannot copy {self._source}: it is over {MOST_BYTES >> 30} GiB; copy a part")

    def put(self, target: Target, path: str) -> None:
        """Make `path` on the target a copy, with whatever parent folders it needs."""
        if stat.S_ISDIR(self._mode):
            target.run(["sh", "-c", _UNPACK, path], stdin=self._data, timeout=None)
        else:
            target.put(path, self._data, stat.S_IMODE(self._mode))


def require_distinct(option: str, destinations: Iterable[str]) -> None:
    """Refuse to put two things in one place."""
    for name, count in Counter(map(os.path.normpath, destinations)).items():
        if count > 1:
            raise UsageError(f"{option} would put two things at {name}; name the folders that hold them")


def fetch(target: Target, path: str, destination: Path) -> None:
    """Copy a file or a folder from the target. No file on this machine is overwritten."""
    prepared = target.run(["sh", "-c", _PREPARE, path], check=False, timeout=None)
    if prepared.status:
        raise PiBoosterError(f"cannot bring back {path}: {prepared.tail()}")
    answer = prepared.stdout.strip()
    try:
        if answer.isdigit():
            _save_file(target.get(path), destination, int(answer, 8) & 0o777)
            return
        try:
            _save_folder(target.get(answer), destination)
        finally:
            with contextlib.suppress(PiBoosterError):
                target.run(["rm", "-f", answer])
    except OSError as error:
        raise PiBoosterError(f"cannot write {destination}: {error.strerror}") from error


def _save_file(data: bytes, destination: Path, mode: int) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
    except OSError:
        destination.unlink()
        raise


def _save_folder(archive: bytes, destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    # GNU tar keeps every member inside the folder, which Python 3.11.2's tarfile doesn't.
    options = ["--no-same-owner", "--no-same-permissions", "--keep-old-files"]
    done = subprocess.run(
        ["tar", "--extract", "--file=-", *options], cwd=destination, input=archive, capture_output=True
    )
    if done.returncode:
        raise PiBoosterError(f"cannot write {destination}: {done.stderr.decode(errors='replace').strip()}")
