// SPDX-License-Identifier: GPL-2.0-only
/*
 * Moving and dropping a range reach each of its pages, and no other:
 *
 *	fastpath_holes ROUNDS
 *
 * One mapping holds a mixture of entries, so that runs start and end everywhere.
 * With swap, some of them are swap entries. In every other round the mapping
 * can't be accessed while it is changed, so that no entry is present to Xen.
 */
#include "fastpath.h"

#define PAGES	(3 * ENTRIES)
#define SIZE	(PAGES * PAGE)
#define HOME	(1UL << 40)
#define AWAY	(2UL << 40)

enum state { DIRTY, UNTOUCHED, ZERO_PAGE, SWAPPED, STATES };

static uint64_t expected[PAGES];

static void lay_out(void *region, unsigned long round)
{
	for (size_t first = 0, pages; first < PAGES; first += pages) {
		enum state state = random() % 2 ? random() % STATES : DIRTY;

		pages = 1 + random() % (random() % 4 ? 4 : 150);
		if (pages > PAGES - first)
			pages = PAGES - first;
		for (size_t i = first; i < first + pages; i++) {
			expected[i] = state == DIRTY || state == SWAPPED ? pattern(round, i) : 0;
			if (expected[i])
				poke(region, i, expected[i]);
			else if (state == ZERO_PAGE)
				peek(region, i);
		}
		if (state == SWAPPED)
			need(!madvise(region + first * PAGE, pages * PAGE, MADV_PAGEOUT));
	}
}

static void drop_some(void *region)
{
	size_t first = random() % PAGES, pages = 1 + random() % (PAGES - first);

	need(!madvise(region + first * PAGE, pages * PAGE, MADV_DONTNEED));
	memset(&expected[first], 0, pages * sizeof(*expected));
}

int main(int argc, char **argv)
{
	unsigned long rounds = rounds_argument(argc, argv);

	for (unsigned long round = 1; round <= rounds; round++) {
		void *region;

		srandom(round);
		region = map_anonymous(HOME + random() % ENTRIES * PAGE, PAGES, MAP_PRIVATE);
		lay_out(region, round);
		if (round % 2 == 0)
			need(!mprotect(region, SIZE, PROT_NONE));

		region = mremap(region, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED,
				AWAY + random() % ENTRIES * PAGE);
		need(region != MAP_FAILED);
		drop_some(region);

		need(!mprotect(region, SIZE, RW));
		for (size_t i = 0; i < PAGES; i++)
			expect(peek(region, i) == expected[i],
			       "round %lu: page %zu holds %#lx, not %#lx",
			       round, i, peek(region, i), expected[i]);
		need(!munmap(region, SIZE));
	}
	return 0;
}
