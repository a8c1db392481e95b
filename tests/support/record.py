# SPDX-License-Identifier: GPL-2.0-only
"""Which slow tests have passed on which inputs, and how long each took. Several runs may share it."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import pytest

_TABLES = """
CREATE TABLE IF NOT EXISTS passes (test TEXT, inputs TEXT, PRIMARY KEY (test, inputs));
CREATE TABLE IF NOT EXISTS times (test TEXT PRIMARY KEY, seconds REAL);
"""


class Record:
    def __init__(self, path: Path) -> None:
        self._path = path

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                database.executescript(_TABLES)
                yield database
        except sqlite3.Error as error:
            raise pytest.UsageError(f"{self._path}: {error}. Delete it to start afresh.") from error

    def passes(self) -> list[tuple[str, str]]:
        with self._open() as database:
            return database.execute("SELECT test, inputs FROM passes").fetchall()

    def times(self) -> dict[str, float]:
        with self._open() as database:
            return dict(database.execute("SELECT test, seconds FROM times"))

    def add_pass(self, test: str, inputs: str) -> None:
        with self._open() as database:
            database.execute("INSERT OR IGNORE INTO passes VALUES (?, ?)", (test, inputs))

    def add_time(self, test: str, seconds: float) -> None:
        with self._open() as database:
            database.execute("INSERT OR REPLACE INTO times VALUES (?, ?)", (test, seconds))

    def forget(self, tests: Iterable[str]) -> None:
        """On all inputs: a test that has failed once is no longer trusted."""
        if self._path.exists():
            with self._open() as database:
                database.executemany("DELETE FROM passes WHERE test = ?", [(test,) for test in tests])
