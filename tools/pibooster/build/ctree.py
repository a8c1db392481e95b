# SPDX-License-Identifier: GPL-2.0-only
"""Looking things up in Xen's or Linux's C without compiling it.

It relies on their coding styles: a function's braces stand in the first column.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

_COMMENT = re.compile(r'/\*.*?\*/|//[^\n]*|("(?:\\.|[^"\\\n])*")', re.DOTALL)
_BODY = re.compile(r"^\{[ \t]*\n.*?^\}", re.MULTILINE | re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
_NAME = re.compile(r"\b(?!__(?:attribute__|printf|section)\b)(\w+)\s*\(")


class NotFoundError(Exception):
    """The tree lacks a file or a function. The message names it."""


class CTree:
    """A source tree. `instead` gives other files to read for some of its names."""

    def __init__(self, root: Path, instead: Mapping[str, Path]) -> None:
        self._root = root
        self._instead = instead

    def _path(self, name: str) -> Path:
        return self._instead.get(name, self._root / name)

    def text(self, name: str) -> str:
        """Without the comments."""
        if not self._path(name).is_file():
            raise NotFoundError(f"there is no {name}")
        return _COMMENT.sub(lambda found: found[1] or " ", self._path(name).read_text(errors="replace"))

    def functions(self, name: str) -> Iterator[tuple[str, str]]:
        """The name and the body of each function in a file."""
        text, start = self.text(name), 0
        for body in _BODY.finditer(text):
            heading = re.split(r"[;}]", _DIRECTIVE.sub("", text[start : body.start()]))[-1]
            # A macro's use above the function may lack a semicolon, but an empty line follows it.
            if names := [
                found[1] for block in re.split(r"\n\s*\n", heading) if (found := _NAME.search(block))
            ]:
                yield names[-1], body[0]
            start = body.end()

    def body(self, name: str, function: str) -> str:
        """Of all its definitions, where #ifdef chooses among several."""
        if bodies := [body for found, body in self.functions(name) if found == function]:
            return "\n".join(bodies)
        raise NotFoundError(f"{name} has no {function}()")

    def files_with(self, pattern: str, *globs: str) -> list[str]:
        """The files that match one of the globs, and whose code matches the pattern."""
        names = sorted(
            {str(path.relative_to(self._root)) for glob in globs for path in self._root.glob(glob)}
        )
        if not names:
            raise NotFoundError(f"there is no {globs[0]}")
        wanted = re.compile(pattern)
        return [
            name
            for name in names
            # Finding the comments takes far longer, and few files get that far.
            if self._path(name).is_file()
            and wanted.search(self._path(name).read_text(errors="replace"))
            and wanted.search(self.text(name))
        ]

    def users(self, pattern: str, *globs: str) -> dict[str, str]:
        """The functions whose bodies match the pattern, each with its file."""
        return {
            function: name
            for name in self.files_with(pattern, *globs)
            for function, body in self.functions(name)
            if re.search(pattern, body)
        }
