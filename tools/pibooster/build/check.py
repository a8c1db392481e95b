# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster patches check`: which parts of a series another tree could take."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pibooster.build import assumptions, parts, series, trial
from pibooster.build.ctree import CTree
from pibooster.build.parts import Part
from pibooster.build.series import Patch
from pibooster.build.trial import Fit, Outcome, Place

_WORDS = {Fit.PRESENT: "in the tree", Fit.EXACT: "applies", Fit.FUZZY: "fuzz", Fit.CONFLICT: "CONFLICT"}
_VERDICTS = {
    Fit.PRESENT: "is in the tree already",
    Fit.EXACT: "applies",
    Fit.FUZZY: "applies only with fuzz",
    Fit.CONFLICT: "conflicts",
}
_CAUTION = """\
Applying proves little: a hunk can fit where the code around it has come to mean something else, and the
assumptions were checked only by looking for names. Nothing was built. Read upstream's changes under each
patch, and run the tests: see "Port to another release" in docs/dev/patches.md."""


@dataclass(frozen=True)
class Result:
    """How one part fares, on top of just the parts that it needs."""

    part: Part
    outcomes: Mapping[Patch, Outcome]  #: of its patches, after those of the parts that it needs
    doubts: Mapping[str, Sequence[str]]  #: for each of its assumptions, what speaks against it

    @property
    def fit(self) -> Fit:
        return max(self.outcomes[patch].fit for patch in self.part.patches)

    @property
    def is_clean(self) -> bool:
        return self.fit <= Fit.EXACT and not any(self.doubts.values())


def added_lines(patches: Sequence[Patch]) -> str:
    lines = (line for patch in patches for line in patch.diff.decode(errors="replace").splitlines())
    return "\n".join(line[1:] for line in lines if line.startswith("+"))


def examine(
    project: str, release: str, tree: Path, whole: Sequence[Part], taken: Sequence[Part]
) -> list[Result]:
    """Try the `taken` parts of `whole`, a series for `release`. `tree` is only read."""
    patches = parts.patches_of(whole)
    touched = series.touched(patches)
    added = added_lines(patches)
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        base = Path(scratch, "base")
        series.copy_files(touched, tree, base)
        present = trial.take_off(patches, base)
        code = CTree(tree, {name: base / name for name in touched})
        for part in taken:
            folder = shutil.copytree(base, Path(scratch, f"part-{part.name}"))
            outcomes = {}
            for patch in parts.patches_of(parts.with_needs(whole, [part.name])):
                outcome = trial.attempt(patch, folder)
                outcomes[patch] = Outcome(Fit.PRESENT) if patch in present else outcome
            doubts = {
                assumption.statement: assumption.doubts(code, added)
                for assumption in assumptions.of_series(project, release)
                if part.name in assumption.parts or not part.letter
            }
            results.append(Result(part, outcomes, doubts))
    return results


def _details(result: Result) -> Iterator[str]:
    earlier: list[tuple[Patch, Place]] = []
    for patch, outcome in result.outcomes.items():
        if patch in result.part.patches:
            yield f"{_WORDS[outcome.fit]:<13}{patch.label}"
            for place in outcome.places:
                causes = [other.label.split()[0] for other, there in earlier if place.follows_from(there)]
                after = f" (it builds on a failed hunk of {causes[-1]})" if causes else ""
                yield f"{'':<19}{place.description}{after}"
        earlier += [(patch, place) for place in outcome.places]
    for statement, doubts in result.doubts.items():
        yield f"{'IN DOUBT' if doubts else 'seems true':<13}{statement}"
        yield from (f"{'':<19}{doubt}" for doubt in doubts)


def _verdict(result: Result, troubled: Collection[str], needed: Sequence[Part]) -> str:
    verdict = _VERDICTS[result.fit]
    if result.fit > Fit.EXACT:
        count = Counter(result.outcomes[patch].fit for patch in result.part.patches)[result.fit]
        verdict += f" (patches: {count} of {len(result.part.patches)})"
    if doubted := sum(map(bool, result.doubts.values())):
        verdict += f"; is in doubt (assumptions: {doubted} of {len(result.doubts)})"
    if held_up := [part.name for part in needed if part != result.part and part.name in troubled]:
        verdict += f"; needs work on {', '.join(held_up)} first"
    return verdict


def describe(results: Sequence[Result]) -> str:
    taken = [result.part for result in results]
    troubled = {result.part.name for result in results if not result.is_clean}
    lines, summary = [], []
    for result in results:
        name = result.part.name or "the series"
        lines += [f"{name}:", *(f"    {line}" for line in _details(result)), ""]
        verdict = _verdict(result, troubled, parts.with_needs(taken, [result.part.name]))
        summary.append(f"    {name:<12} {verdict}")
    return "\n".join([*lines, "In short:", *summary, "", _CAUTION])
