# SPDX-License-Identifier: GPL-2.0-only
"""Guests unlike Linux, 32-bit ones and those with linear page tables, get stock Xen's answers.

The kernel in tests/fastpaths/guest/pvkernel asks the questions. Its answers must also be the ones written
down here, so two runs that went wrong in the same way don't pass.
"""

from errno import EBUSY, EINVAL, ENOSYS, EOPNOTSUPP, EPERM
from pathlib import Path

import pytest

from tests.fastpaths import pvkernel

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("bits", [32, 64])]

CONTROLS = sorted((Path(__file__).with_name("patches")).glob("pvkernel-*.patch"))
EDGES = (0, 1, 2, 3, 4, 14, 15, 16, 17, 31, 32, 255, 256, 271, 272, 427, 428, 495, 496, 510, 511)
LEVELS = {32: ("l1", "l2", "l3", "xen-l2"), 64: ("l1", "l2", "l3", "l4")}
RUN = 200
RUN_PLACES = (0, 1, 2, 62, 63, 64, 65, 127, 128, 129, RUN - 1)
RUN_ERRORS = {
    **dict.fromkeys(("plain", "read-only", "zero", "preserve", "elsewhere", "machphys"), 0),
    "table": EBUSY,
    "itself": EBUSY,
    "device": EPERM,
    "no-frame": EINVAL,
    "unknown": ENOSYS,
}
NEW_CALLS = ("query", "mark", "unmark", "wrprotect")


_answers: dict[tuple[str, int], pvkernel.Answers] = {}


@pytest.fixture
def answers_of(boot, xen_release, bits):
    """`answers_of(variant)` boots each Xen once. "broken" is the patched one with the negative controls."""

    def xen(variant: str):
        if variant == "broken":
            return pvkernel.xen_with_pv32("patched", xen_release, CONTROLS)
        return pvkernel.xen_with_pv32(variant, xen_release) if bits == 32 else variant

    def answers_of(variant: str) -> pvkernel.Answers:
        if (variant, bits) not in _answers:
            lab = boot(xen=xen(variant), linux="stock", cpus=2, devices=())
            _answers[variant, bits] = pvkernel.run(lab, bits)
            lab.close()
        return _answers[variant, bits]

    return answers_of


def is_guests(bits: int, level: str, slot: int) -> bool:
    """Xen overwrites the other slots without looking at them."""
    xens = {"l4": range(256, 272), "xen-l2": range(428, 512), "l3": range(4, 512) if bits == 32 else ()}
    return slot not in xens.get(level, ())


def pinned(error: int, held: str) -> dict:
    return {"pin": -error, "held": "---" if error else held, "after": "---"}


def table_cases(bits: int, level: str):
    tables = [[], *([(kind, slot)] for kind in ("good", "bad") for slot in range(512))]
    for first, second in (("good", "good"), ("good", "bad"), ("absent", "good")):
        tables += [[(first, a), (second, b)] for a in EDGES for b in EDGES if a < b]
    child, refusal = ("W", EBUSY) if level == "l1" else ("T", EINVAL)
    for table in tables:
        seen = [kind if is_guests(bits, level, slot) else "ignored" for kind, slot in table]
        refused = "bad" in seen or ((bits, level) == (32, "l3") and ("absent", 3) in table)
        held = "".join(child if kind == "good" else "-" for kind in seen)
        name = " ".join(["table", level, *(f"{kind}@{slot}" for kind, slot in table)])
        yield name, pinned(refusal if refused else 0, f"T{held:-<2}")

    for slot in EDGES:
        allowed = is_guests(bits, level, slot) and (bits, level, slot) != (32, "l3", 3)
        error = 0 if allowed else EPERM if level == "xen-l2" else EINVAL
        held = f"T{child}-" if allowed else "T--"
        yield f"late {level} good@{slot}", {"update": -error, "held": held, "after": "---"}


def linear_cases(bits: int, level: str):
    possible = (bits, level) != (32, "l3")
    for slot in EDGES:
        seen = is_guests(bits, level, slot)
        for kind in ("self", "self-rw", "peer", "peer-rw"):
            error = EINVAL if seen and (kind.endswith("-rw") or not possible) else 0
            yield f"linear {level} {kind}@{slot}", pinned(error, "TT-" if seen and kind == "peer" else "T--")
    if possible:
        chain = dict.fromkeys(("first", "self", "reversed", "again"), 0)
        chain |= dict.fromkeys(("mutual", "above", "below"), -EINVAL)
        yield f"chain {level}", {**chain, "held": "TT-", "after": "---"}
        yield f"limit {level}", {"accepted": 2**15, "update": -EINVAL, "held": "T--", "after": "---"}


def pae_cases():
    for used in range(8):
        others = "".join(f" good@{slot}" for slot in range(3) if used >> slot & 1)
        yield f"slot3 l3 zero@3{others}", pinned(EINVAL, "")
    for name in ("absent@3", "twice@0 twice@3", "shared@3"):
        yield f"slot3 l3 {name}", pinned(EINVAL, "")
    yield "pae l2", {"pin": 0, "update": 0, "held": "TT-", "after": "---"}


def run_cases():
    for start in ("empty", "filled"):
        for oddity, error in RUN_ERRORS.items():
            for place in RUN_PLACES:
                right = {"update": -error, "done": place if error else RUN, "after": "---"}
                if start == "empty":
                    gap = oddity in ("zero", "elsewhere", "machphys")
                    right["entries"] = place if error else RUN - gap
                yield f"run {start} {oddity}@{place}", right
    # The cache attributes, bits 3, 4 and 7, depend on what the Xen release allows a guest.
    for bit in (1, 2, 5, 6, 8, 9, 10, 11):
        held = "W" if bit == 1 else "-"
        yield f"flag l1 {bit}", pinned(0, f"T{held}-")
        yield f"flag empty {bit}", {"update": 0, "done": 3, "held": f"TW{held}", "after": "---"}


def right_answers(bits: int) -> dict[str, dict]:
    right = {"kernel": {"bits": bits}, "live": {"update": 0, "found": 1}}
    right["end"] = {"leaked": 0, "unprepared": 0}
    for level in LEVELS[bits]:
        right.update(table_cases(bits, level))
        if level not in ("l1", "xen-l2"):
            right.update(linear_cases(bits, level))
    right.update(pae_cases() if bits == 32 else ())
    right.update(run_cases())
    return right


def wrong_answers(answers: pvkernel.Answers, bits: int) -> dict[str, str]:
    return {
        case: f"{answers.get(case)}, not {right}"
        for case, right in right_answers(bits).items()
        if any(answers.get(case, {}).get(key) != str(value) for key, value in right.items())
    }


def differences(stock: pvkernel.Answers, other: pvkernel.Answers) -> dict[str, str]:
    return {
        case: f"{other.get(case)}, and stock has {stock.get(case)}"
        for case in stock | other
        if case != "new" and stock.get(case) != other.get(case)
    }


@pytest.mark.parametrize("variant", ["stock", "patched"])
def test_the_answers_are_right(answers_of, bits, variant):
    assert wrong_answers(answers_of(variant), bits) == {}


def test_patched_xen_answers_as_stock_does(answers_of, bits):
    stock = answers_of("stock")
    assert stock.keys() >= right_answers(bits).keys()
    assert differences(stock, answers_of("patched")) == {}


def test_only_a_64_bit_guest_gets_the_new_calls(answers_of, bits):
    stock, patched = answers_of("stock")["new"], answers_of("patched")["new"]
    assert [int(stock[call]) for call in NEW_CALLS] == [-ENOSYS] * 4
    assert [int(patched[call]) for call in NEW_CALLS] == [-EOPNOTSUPP if bits == 32 else 0] * 4
    assert patched["held"] == ("TW-" if bits == 32 else "T--")  # whether the mapping is still writable


def test_control_a_wrong_shortcut_is_noticed(answers_of, bits):
    """The negative controls: each skips an entry that Xen has to look at."""
    broken = answers_of("broken")
    if bits == 32:
        case = "slot3 l3 zero@3"
        assert broken[case]["pin"] == "0"
    else:
        case = "linear l4 peer@0"
        assert broken[case]["after"] == "-T-"
        assert broken["end"]["leaked"] != "0"
    assert case in wrong_answers(broken, bits)
    assert case in differences(answers_of("stock"), broken)
