// SPDX-License-Identifier: GPL-2.0-only
/*
 * Copy-on-write keeps parent and child apart, and shared memory together.
 *
 * Each round lays out a new mixture of page states across a table boundary, so
 * that batches start and end everywhere and hold every kind of neighbour. After
 * the fork, parent and child each write pages of their own choosing, and each
 * checks all of its pages once the other is done.
 */
#include "fastpath.h"

#define BASE	(BOUNDARY - PAGES / 2 * PAGE)
#define PAGES	384UL

enum state {
	DIRTY, UNTOUCHED, ZERO_PAGE, READ_ONLY, NO_ACCESS, FILE_CLEAN, FILE_COPIED, SHARED,
	WIPED, STATES
};

static void *const base = (void *)BASE;
static enum state states[PAGES];
static uint64_t expected[PAGES];
static int file;

static void lay_out_run(size_t first, size_t pages, enum state state, unsigned long round)
{
	bool from_file = state == FILE_CLEAN || state == FILE_COPIED;
	void *p = map_at(BASE + first * PAGE, pages, RW, state == SHARED ? MAP_SHARED : MAP_PRIVATE,
			 from_file ? file : -1, from_file ? first : 0);

	for (size_t i = first; i < first + pages; i++) {
		states[i] = state;
		if (state == UNTOUCHED) {
			expected[i] = 0;
		} else if (state == ZERO_PAGE || state == FILE_CLEAN) {
			expected[i] = from_file ? pattern(0, i) : 0;
			peek(base, i);
		} else {
			expected[i] = pattern(round, i);
			poke(base, i, expected[i]);
		}
	}
	if (state == READ_ONLY || state == NO_ACCESS)
		need(!mprotect(p, pages * PAGE, state == READ_ONLY ? PROT_READ : PROT_NONE));
	if (state == WIPED)
		need(!madvise(p, pages * PAGE, MADV_WIPEONFORK));
}

static void lay_out(unsigned long round)
{
	for (size_t first = 0, pages; first < PAGES; first += pages) {
		pages = 1 + random() % (random() % 4 ? 4 : 80);
		if (pages > PAGES - first)
			pages = PAGES - first;
		lay_out_run(first, pages, random() % 3 ? random() % STATES : DIRTY, round);
	}
}

/* Make the writes of one side, or only note those that must show on the other. */
static void write_some(uint64_t seed, bool mine)
{
	srandom(seed);
	for (size_t i = 0; i < PAGES; i++) {
		if (random() % 2 || states[i] == READ_ONLY || states[i] == NO_ACCESS)
			continue;
		if (mine)
			poke(base, i, pattern(seed, i));
		if (mine || states[i] == SHARED)
			expected[i] = pattern(seed, i);
	}
}

static void check(const char *who, unsigned long round)
{
	for (size_t i = 0; i < PAGES; i++) {
		if (states[i] == READ_ONLY || states[i] == NO_ACCESS)
			expect(signal_from(base, i, states[i] == READ_ONLY) == SIGSEGV,
			       "round %lu: the %s's page %zu lost its protection", round, who, i);
	}
	need(!mprotect(base, PAGES * PAGE, PROT_READ));
	for (size_t i = 0; i < PAGES; i++)
		expect(peek(base, i) == expected[i],
		       "round %lu: the %s's page %zu, in state %d, holds %#lx, not %#lx",
		       round, who, i, states[i], peek(base, i), expected[i]);
}

int main(int argc, char **argv)
{
	unsigned long rounds = rounds_argument(argc, argv);

	file = patterned_file(PAGES);
	for (unsigned long round = 1; round <= rounds; round++) {
		uint64_t parent_seed = rounds + 2 * round, child_seed = parent_seed + 1;
		int parent_done[2];
		pid_t child;
		char byte;

		srandom(round);
		lay_out(round);
		need(!pipe(parent_done));
		child = fork_or_die();
		if (child)
			write_some(parent_seed, true);
		close(parent_done[1]);
		if (!child) {
			need(!read(parent_done[0], &byte, 1));
			for (size_t i = 0; i < PAGES; i++)
				if (states[i] == WIPED)
					expected[i] = 0;
			write_some(parent_seed, false);
			write_some(child_seed, true);
			check("child", round);
			_exit(0);
		}
		close(parent_done[0]);
		expect_success(child);
		write_some(child_seed, false);
		check("parent", round);
		need(!munmap(base, PAGES * PAGE));
	}
	return 0;
}
