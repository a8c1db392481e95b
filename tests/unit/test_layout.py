# SPDX-License-Identifier: GPL-2.0-only
"""The tests keep their layout. The slow run's record relies on what a test may import."""

import ast
from pathlib import Path

import pytest

from tests.support.inputs import FOR_SUBJECT

TESTS = Path(__file__).parents[1]
MOST_FILES = 20


def files(top):
    return [path for path in top.rglob("*") if path.is_file() and "__pycache__" not in path.parts]


def imported(path, top):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(top.parent).parts[: -node.level] if node.level else ()
            module = node.module.split(".") if node.module else ()
            yield from ([*package, *module, alias.name] for alias in node.names)


def faults(top):
    for path in files(top):
        name = path.relative_to(top)
        if path.suffix == ".py":
            for module in imported(path, top):
                if module[0] == "tests" and any(part.startswith("test_") for part in module):
                    yield f"{name} imports a test"
                elif module[0] == "tests" and module[1:2] not in (["support"], [name.parts[0]]):
                    yield f"{name} imports from another subject; move that to support"
                elif module[0] == "pibooster_bench" and "bench" not in FOR_SUBJECT.get(name.parts[0], ()):
                    yield f"{name} imports the benchmarks; add them to its subject's inputs"
        if path.match("test_*.py") and (path.parent == top or name.parts[0] == "support"):
            yield f"{name} belongs to no subject"
        if path.match("test_*.py"):
            says_so = (ast.get_docstring(ast.parse(path.read_text())) or "").startswith("Negative control")
            if says_so != path.stem.endswith("_controls"):
                yield f"{name}: negative controls, and only they, are called so in name and docstring"
    for folder in {path.parent for path in files(top)}:
        if sum(path.is_file() for path in folder.iterdir()) > MOST_FILES:
            yield f"{folder.relative_to(top)} holds more than {MOST_FILES} files"


def test_the_layout_is_kept():
    assert list(faults(TESTS)) == []


@pytest.mark.parametrize(
    ("made", "fault"),
    [
        ({"dma/test_a.py": "from tests.dma.test_b import X"}, "imports a test"),
        ({"dma/a.py": "from tests.dma import test_b"}, "imports a test"),
        ({"dma/a.py": "def f():\n    import tests.dma.test_b"}, "imports a test"),
        ({"dma/a.py": "from . import test_b"}, "imports a test"),
        ({"dma/a.py": "from ..cache import b"}, "another subject"),
        ({"support/a.py": "from tests.cache.b import c"}, "another subject"),
        ({"dma/a.py": "import pibooster_bench.results"}, "subject's inputs"),
        ({"test_a.py": ""}, "no subject"),
        ({"dma/test_a_controls.py": '"""The controls in sysfs."""'}, "only they"),
        ({"dma/test_a.py": '"""Negative controls: ..."""'}, "only they"),
        ({f"dma/guest/{number}.c": "" for number in range(MOST_FILES + 1)}, "more than"),
    ],
)
def test_control_a_fault_is_found(tmp_path, made, fault):
    for name, text in made.items():
        (tmp_path / "tests" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tests" / name).write_text(text)
    (found,) = faults(tmp_path / "tests")
    assert fault in found
