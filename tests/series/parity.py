# SPDX-License-Identifier: GPL-2.0-only
"""Comparing one project's series for two releases.

A file in differences/ lists what may differ. Each entry has a `reason`, and is of one of these kinds:

    [[spelling]]  for each release, how its tree spells something, in any changed line
    [[only]]      the `subject` of a patch that only one `release` has
    [[message]]   the `subject` of a patch whose message differs
    [[lines]]     a `subject`, and for each release the changed lines that only it has, with their + or -
"""

import difflib
from collections.abc import Iterator, Mapping, Sequence

from pibooster.build.parts import Part
from pibooster.build.series import Patch

Entry = Mapping[str, str]


def _message(patch: Patch) -> list[str]:
    headers, _, rest = patch.content.decode().partition("\n\n")
    author = [line for line in headers.splitlines() if line.startswith("From: ")]
    return author + f"\n{rest}".partition("\n---\n")[0].splitlines()


def _changed_lines(patch: Patch) -> list[str]:
    """The files' names are among them."""
    return [line for line in patch.diff.decode().splitlines() if line.startswith(("+", "-"))]


def _unmatched(first: list[str], second: list[str]) -> tuple[list[str], list[str]]:
    steps = difflib.SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    gaps = [step[1:] for step in steps if step[0] != "equal"]
    return (
        [line for start, end, _, _ in gaps for line in first[start:end]],
        [line for _, _, start, end in gaps for line in second[start:end]],
    )


class _Comparison:
    def __init__(self, series: Mapping[str, Sequence[Part]], allowed: Mapping[str, Sequence[Entry]]) -> None:
        self.series = series
        self.allowed = allowed
        self.used: list[Entry] = []

    def allowance(self, kind: str, **keys: str) -> Entry:
        found = [entry for entry in self.allowed.get(kind, ()) if keys.items() <= entry.items()][:1]
        self.used += found
        return found[0] if found else {}

    def differences(self, what: str, sides: Sequence[list[str]]) -> Iterator[str]:
        for release, lines in zip(self.series, _unmatched(*sides), strict=True):
            yield from (f"{what}: only {release} has: {line}" for line in lines)

    def respelled(self, lines: list[str], release: str) -> list[str]:
        """As the last release spells them."""
        last = list(self.series)[-1]
        for entry in self.allowed.get("spelling", ()):
            if release != last and any(entry[release] in line for line in lines):
                self.used.append(entry)
                lines = [line.replace(entry[release], entry[last]) for line in lines]
        return lines

    def patches(self, subject: str, pair: Sequence[Patch]) -> Iterator[str]:
        messages = [_message(patch) for patch in pair]
        if messages[0] != messages[1] and not self.allowance("message", subject=subject):
            yield from self.differences(f"the message of {subject!r}", messages)

        lines = [
            self.respelled(_changed_lines(p), release) for release, p in zip(self.series, pair, strict=True)
        ]
        allowed = self.allowance("lines", subject=subject)
        for release, found in zip(self.series, _unmatched(*lines), strict=True):
            listed = self.respelled(allowed.get(release, "").splitlines(), release)
            new, gone = _unmatched(found, listed)
            yield from (f"{subject!r}: only {release} has: {line}" for line in new)
            yield from (f"{subject!r}: listed for {release}, but no difference: {line}" for line in gone)

    def run(self) -> Iterator[str]:
        shared = [
            [
                (part.name, patch)
                for part in parts
                for patch in part.patches
                if not self.allowance("only", release=release, subject=patch.subject)
            ]
            for release, parts in self.series.items()
        ]
        yield from self.differences("the order", [[f"{name}: {p.subject}" for name, p in s] for s in shared])
        letters = [[line for p in s for line in p.letter.text.splitlines()] for s in self.series.values()]
        yield from self.differences("the cover letters", letters)

        first, second = ({patch.subject: patch for _, patch in side} for side in shared)
        if (len(first), len(second)) != tuple(map(len, shared)):
            yield "two patches of one series have the same subject"
        for subject in first:
            if subject in second:
                yield from self.patches(subject, [first[subject], second[subject]])

        for kind, entries in self.allowed.items():
            for entry in entries:
                if entry not in self.used or not entry.get("reason"):
                    yield f"this [[{kind}]] is not needed, or has no reason: {entry}"


def drift(series: Mapping[str, Sequence[Part]], allowed: Mapping[str, Sequence[Entry]]) -> list[str]:
    """How two releases' series differ, beyond what is allowed."""
    return list(_Comparison(series, allowed).run())
