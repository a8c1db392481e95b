# SPDX-License-Identifier: GPL-2.0-only
"""What the scripted front end sends, with the right answers. Each script is pushed all at once."""

from collections.abc import Iterable, Sequence

from tests.backends.ringtest import BAD_GRANTS, PAGE, Grant
from tests.backends.ringtest_disk import (
    BARRIER,
    ERROR,
    FLUSH,
    READ,
    RESERVED,
    SECTORS,
    UNSUPPORTED,
    WRITE,
    Request,
    Segment,
)
from tests.backends.ringtest_vif import (
    CSUM_BLANK,
    EXTRA_INFO,
    HASH,
    MORE_DATA,
    MULTICAST_ADD,
    MULTICAST_DELETE,
    Extra,
    Packet,
    gso,
)

#: netback takes a first slot and 18 more, drops a packet with up to 20 more, and disables the vif beyond.
MOST_SLOTS = 19
GOOD = Packet([300, 2500])


def _bad_grant(position: int) -> Grant:
    return BAD_GRANTS[position % len(BAD_GRANTS)]


def _among_good(packets: Iterable[Packet]) -> list[Packet]:
    """A refusal must leave netback in step for the next packet of the batch."""
    return [one for packet in packets for one in (packet, GOOD)]


def bad_slot(sizes: Sequence[int], position: int) -> Packet:
    answer = "".join("E" if slot == position else "." for slot in range(len(sizes)))
    return Packet(sizes, answer, grants={position: _bad_grant(position)})


def _each_bad_slot(sizes: Sequence[int], positions: Iterable[int] | None = None) -> list[Packet]:
    return _among_good(bad_slot(sizes, position) for position in positions or range(len(sizes)))


def _refused(sizes: Sequence[int], total: int | None = None) -> Packet:
    return Packet(sizes, "E" * len(sizes), total=total)


def _tcp(sizes: Sequence[int], answer: str | None = None, **more) -> Packet:
    return Packet(sizes, answer, tcp=True, flags=CSUM_BLANK, **{"extras": [gso()], **more})


#: The first 128 bytes go into the head, so a slot can lie in the head, after it, or in both.
PACKETS = {
    "one slot": [Packet([size]) for size in (14, 127, 128, 129, 1514, 2176, 2177, PAGE)],
    "several slots": [
        Packet([14, 1, 1, 200]),
        Packet([64, 64, 1]),
        Packet([100, 100, 3000]),
        Packet([PAGE] * 15 + [PAGE - 1]),
        Packet([100] * 17),
        Packet([3000] * 18),
    ],
    "a head that crosses a page": _among_good([Packet([PAGE] + [100] * 17), bad_slot([PAGE] + [9] * 17, 0)]),
    "the most slots": _among_good([Packet([3000] * MOST_SLOTS), Packet([14] + [100] * 18)]),
    "each kind of bad grant": _among_good(
        Packet([size], "E", grants={0: kind}) for kind in BAD_GRANTS for size in (60, 1500)
    ),
    "a bad grant, first slot shared": _each_bad_slot([300, PAGE, 1, 2000]),
    "a bad grant, no slot shared": _each_bad_slot([64, 64, 500, 500]),
    # The slot that ends the head shares the head's fate.
    "a bad grant, second slot shared": [
        Packet([14, 200, 300], "EE.", grants={0: Grant.NOT_GRANTED}),
        GOOD,
        *_each_bad_slot([14, 200, 300], [1, 2]),
    ],
    "a bad grant among 18, first half": _each_bad_slot([3000] * 18, range(9)),
    "a bad grant among 18, second half": _each_bad_slot([3000] * 18, range(9, 18)),
    "a bad grant among the most": _each_bad_slot([3000] * MOST_SLOTS, [0, 1, 17, 18]),
    "several bad grants": _among_good(
        [
            Packet([500] * 5, ".E.E.", grants={1: Grant.NOT_GRANTED, 3: Grant.TO_ANOTHER_DOMAIN}),
            Packet([500] * 17, "E" * 17, grants=dict.fromkeys(range(17), Grant.NOT_GRANTED)),
        ]
    ),
    "too many slots": _among_good(_refused([200] * slots) for slots in (20, 21)),
    "wrong sizes": _among_good(
        [
            _refused([0]),
            _refused([13]),
            _refused([13, 2000]),
            _refused([200, 300], total=300),
            _refused([200, 300], total=299),
            _refused([200, 300, 400], total=500),
            _refused([PAGE] * 17),
        ]
    ),
    "empty slots": _among_good(
        [
            Packet([200, 0, 300]),
            Packet([200, 300, 0]),
            Packet([14, 0, 0, 200]),
            Packet([128, 0, 0]),
            Packet([200, 0, 300], grants={1: Grant.NOT_GRANTED}),
            Packet([200, 0, 300, 0, 400], "..E..", grants={2: Grant.NOT_GRANTED}),
            Packet([14] + [0] * 17),
            Packet([200] + [0] * 16 + [200]),
        ]
    ),
    "empty slots among the most": _among_good(
        [Packet([14] + [0] * 18), Packet([200] + [0] * 18), Packet([200] * 9 + [0] + [200] * 9)]
    ),
    "extras": _among_good(
        [
            _tcp([PAGE, PAGE, 1000]),
            _tcp([54, PAGE, 1000], extras=[gso(), HASH]),
            _tcp([PAGE, PAGE], "E-.", grants={0: Grant.NOT_GRANTED}),
            _tcp([PAGE, PAGE], ".-E", grants={1: Grant.NOT_GRANTED}),
            _tcp([200] * 20, "E-" + "E" * 19),
            Packet([1000], extras=[MULTICAST_ADD], dropped=True),
            Packet([1000], extras=[MULTICAST_DELETE], dropped=True),
        ]
    ),
    "offloads for what isn't IP": _among_good(
        [
            Packet([PAGE, PAGE], flags=CSUM_BLANK, dropped=True),
            Packet([PAGE, PAGE], extras=[gso()], dropped=True),
        ]
    ),
    "a ring of packets": [Packet([700])] * 256,
    "a ring of bad grants": [bad_slot([700], 0), Packet([700])] * 128,
    "a ring of long packets": [Packet([PAGE] + [50] * 17)] * 14 + [GOOD] * 2,
    "a ring of slots for heads": [Packet([14] + [7] * 17)] * 14 + [GOOD] * 2,
    "a ring of packets with extras": [_tcp([1500])] * 128,
    "a ring of extras": [Packet([1500], extras=[HASH] * 255)],
}


def _fatal(sizes: Sequence[int], extras: Sequence[Extra] = (), **more) -> list[Packet]:
    """The good packet before it is already in netback's batch, and must still arrive."""
    return [GOOD, Packet(sizes, "?" * (len(sizes) + len(extras)), extras=extras, **more)]


FATAL_PACKETS = {
    "far too many slots": _fatal([200] * 22),
    "a first slot across a page": _fatal([200], offsets={0: PAGE - 199}),
    "a later slot across a page": _fatal([200, 200], offsets={1: PAGE - 199}),
    "a size beyond its slots": _fatal([200, 200], total=65535),
    "a missing slot": _fatal([200], flags=MORE_DATA),
    "a missing extra": _fatal([200], flags=EXTRA_INFO),
    "an unknown extra": _fatal([200], [Extra(99)]),
    "segments of no size": _fatal([PAGE, PAGE], [gso(size=0)], tcp=True),
}

WHOLE = Segment()
PARTS = [Segment(first=first, last=last) for first, last in [(0, 0), (7, 7), (1, 6), (0, 7), (3, 7), (0, 4)]]


def indirect(operation: int, segments: Sequence[Segment], status: int = 0, **more) -> Request:
    return Request(operation, segments, status, **{"descriptors": Grant.READ_ONLY, **more})


def _with_one(count: int, position: int, segment: Segment) -> list[Segment]:
    return [segment if index == position else WHOLE for index in range(count)]


def _requests(op: int) -> dict[str, list[Request]]:
    """The scripts that are alike for reading and writing."""
    good = Request(op, [WHOLE])
    read_only = Segment(Grant.READ_ONLY)
    bad_ranges = [Segment(first=first, last=last) for first, last in [(4, 3), (0, 8), (8, 8), (255, 0)]]
    return {
        "whole pages": [good, Request(op, [WHOLE] * 11), *(indirect(op, [WHOLE] * n) for n in (1, 16, 17))],
        "parts of pages": [Request(op, PARTS), indirect(op, PARTS * 6), *(Request(op, [p]) for p in PARTS)],
        # Beyond 32 segments, a read is copied by a worker.
        "large requests": [indirect(op, [WHOLE] * count) for count in (32, 33)],
        "the largest request": [indirect(op, [WHOLE] * 256)],
        "a bad grant": [
            *(Request(op, _with_one(11, at, Segment(_bad_grant(at))), ERROR) for at in range(11)),
            good,
        ],
        "a bad grant, indirect": [
            *(indirect(op, _with_one(33, at, Segment(_bad_grant(at))), ERROR) for at in (0, 15, 16, 32)),
            good,
        ],
        "a read-only grant": [
            Request(op, [read_only], ERROR * (op == READ)),
            Request(op, _with_one(3, 1, read_only), ERROR * (op == READ)),
            indirect(op, _with_one(33, 32, read_only), ERROR * (op == READ)),
            good,
        ],
        # The good request first leaves descriptors behind that would pass.
        "a bad grant of descriptors": [
            indirect(op, [WHOLE] * 4, descriptors=Grant.WRITABLE),
            *(indirect(op, [WHOLE] * 4, ERROR, descriptors=kind) for kind in BAD_GRANTS),
            good,
        ],
        "bad ranges in a page": [
            *(make(op, [WHOLE, bad, WHOLE], ERROR) for make in (Request, indirect) for bad in bad_ranges),
            good,
        ],
        "the end of the disk": [
            Request(op, [WHOLE], sector=SECTORS - 8),
            *(
                make(op, [WHOLE], ERROR, sector=sector)
                for make in (Request, indirect)
                for sector in (SECTORS - 7, SECTORS, 2**64 - 4)
            ),
        ],
        "wrong numbers of segments": [
            *(Request(op, [WHOLE] * 11, ERROR, count=count) for count in (0, 12, 255)),
            *(indirect(op, [WHOLE] * 11, ERROR, count=count) for count in (0, 257, 513, 65535)),
            good,
        ],
        "a ring of requests": [indirect(op, [WHOLE] * 2)] * 32,
        "a ring of bad grants": [Request(op, [WHOLE, Segment(Grant.NOT_GRANTED)], ERROR), good] * 16,
    }


REQUESTS = {
    **{f"read: {name}": script for name, script in _requests(READ).items()},
    **{f"write: {name}": script for name, script in _requests(WRITE).items()},
    "flushes and barriers": [
        Request(FLUSH, []),
        Request(FLUSH, PARTS),
        Request(BARRIER, PARTS),
        Request(FLUSH, [WHOLE, Segment(Grant.NOT_GRANTED)], ERROR),
    ],
    "wrong operations": [
        Request(RESERVED, [WHOLE], UNSUPPORTED),
        indirect(FLUSH, [WHOLE], ERROR),
        indirect(RESERVED, [WHOLE], ERROR),
    ],
}
