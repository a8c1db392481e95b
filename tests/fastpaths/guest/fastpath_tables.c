// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sparse and dense tables survive being pinned and unpinned:
 *
 *	fastpath_tables sparse|dense ROUNDS
 *
 * "sparse" has tables of each level with a lone entry, whose index changes from
 * table to table and round to round. "dense" has full ones. Each child checks
 * every page, and writes some so that Xen must accept updates to its tables.
 * Validating so many tables outlasts a timer tick, at which Xen preempts it.
 */
#include "fastpath.h"

#define LONE_ENTRIES	32UL	/* for each level; ENTRIES / LONE_ENTRIES rounds try every index */
#define DENSE_PAGES	(8 * ENTRIES)

static void *pages[DENSE_PAGES + ENTRIES];
static size_t page_count;

static uintptr_t address(size_t pgd, size_t pud, size_t pmd, size_t pte)
{
	return (((pgd * ENTRIES + pud) * ENTRIES + pmd) * ENTRIES + pte) * PAGE;
}

static void add_pages(uintptr_t start, size_t count, size_t stride)
{
	void *p = map_anonymous(start, (count - 1) * stride + 1, MAP_PRIVATE | MAP_NORESERVE);

	for (size_t i = 0; i < count; i++)
		pages[page_count++] = p + i * stride * PAGE;
}

/* PGD slots 1 to 160 lie below the program, its heap and its libraries. */
static void lay_out_sparse(unsigned long round)
{
	size_t step = ENTRIES / LONE_ENTRIES;

	for (size_t i = 0; i < LONE_ENTRIES; i++) {
		size_t index = i * step + (i + round) % step;

		add_pages(address(1 + i * 5 + round % 5, index, ENTRIES - 1 - index, index), 1, 1);
	}
}

static void lay_out_dense(void)
{
	add_pages(address(1, 0, 0, 0), DENSE_PAGES, 1);
	add_pages(address(2, 0, 0, 0), ENTRIES, ENTRIES);	/* a full PMD table */
}

static void check(const char *who, unsigned long round)
{
	for (size_t i = 0; i < page_count; i++)
		expect(peek(pages[i], 0) == pattern(round, i), "round %lu: the %s's %p holds %#lx",
		       round, who, pages[i], peek(pages[i], 0));
}

int main(int argc, char **argv)
{
	unsigned long rounds = rounds_argument(argc, argv);
	bool sparse = !strcmp(argv[1], "sparse");

	if (!sparse && strcmp(argv[1], "dense"))
		errx(2, "usage: fastpath_tables sparse|dense ROUNDS");

	for (unsigned long round = 1; round <= rounds; round++) {
		pid_t child;

		page_count = 0;
		if (sparse)
			lay_out_sparse(round);
		else
			lay_out_dense();
		for (size_t i = 0; i < page_count; i++)
			poke(pages[i], 0, pattern(round, i));

		child = fork_or_die();
		if (!child) {
			check("child", round);
			for (size_t i = 0; i < page_count; i += sparse ? 1 : 61)
				poke(pages[i], 0, 0);
			_exit(0);
		}
		expect_success(child);
		check("parent", round);
		need(!munmap((void *)address(1, 0, 0, 0), address(161, 0, 0, 0)));
	}
	return 0;
}
