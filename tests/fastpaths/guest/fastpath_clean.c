// SPDX-License-Identifier: GPL-2.0-only
/*
 * A child keeps what it has seen: fastpath_clean lazyfree|swapcache ROUNDS
 *
 * A private page can be clean and writable, so that reclaim may drop it: after
 * MADV_FREE, and after it was read back from swap. A thread writes to such pages
 * while its process forks. Each write that the child got must then outlast
 * reclaim. Prints how many did not. Only rounds in which the child got some of
 * the writes, but not all, are counted towards ROUNDS.
 */
#include "fastpath_race.h"

#define PAGES	(2 * ENTRIES)
#define SIZE	(PAGES * PAGE)
#define HOME	(1UL << 40)
#define TRIES	50	/* for each round */

enum { OLD = 1, NEW };

static void *region;
static struct {
	unsigned long crossings, lost, dropped;
} *tally;

static void write_page(size_t page)
{
	poke(region, page, NEW);
}

static void prepare(bool lazyfree)
{
	region = map_anonymous(HOME, PAGES, MAP_PRIVATE);
	for (size_t i = 0; i < PAGES; i++)
		poke(region, i, OLD);
	need(!madvise(region, SIZE, lazyfree ? MADV_FREE : MADV_PAGEOUT));
	for (size_t i = 0; i < PAGES; i++)
		peek(region, i);
}

/* The parent has unmapped the region by now, so its dirty bits protect nothing. */
static void reclaim_and_count(void)
{
	unsigned char resident[PAGES];
	bool written[PAGES];
	size_t writes = 0;

	for (size_t i = 0; i < PAGES; i++) {
		written[i] = peek(region, i) == NEW;
		writes += written[i];
	}
	need(!madvise(region, SIZE, MADV_PAGEOUT));
	need(!mincore(region, SIZE, resident));
	for (size_t i = 0; i < PAGES; i++) {
		if (written[i])
			tally->lost += peek(region, i) != NEW;
		else
			tally->dropped += !(resident[i] & 1);
	}
	tally->crossings += writes && writes < PAGES;
}

int main(int argc, char **argv)
{
	unsigned long rounds = rounds_argument(argc, argv);
	struct race race = { .pages = PAGES, .use = write_page };

	if (argc != 3 || (strcmp(argv[1], "lazyfree") && strcmp(argv[1], "swapcache")))
		errx(2, "usage: fastpath_clean lazyfree|swapcache ROUNDS");
	tally = map_anonymous(0, 1, MAP_SHARED);
	run_on(0);

	for (unsigned long tries = 0; tally->crossings < rounds; tries++) {
		int unmapped[2];
		pid_t child;
		char byte;

		if (tries == TRIES * rounds)
			errx(2, "the writer and fork don't meet: are there two parallel CPUs?");
		prepare(!strcmp(argv[1], "lazyfree"));
		need(!pipe(unmapped));
		begin_race(&race);
		child = fork_or_die();
		if (!child) {
			close(unmapped[1]);
			need(!read(unmapped[0], &byte, 1));
			reclaim_and_count();
			_exit(0);
		}
		end_race(&race);
		need(!munmap(region, SIZE));
		close(unmapped[0]);
		close(unmapped[1]);
		expect_success(child);
	}
	if (!tally->dropped)
		errx(2, "reclaim dropped no clean page: is there swap?");
	printf("%lu\n", tally->lost);
	expect(!tally->lost, "%lu writes were lost in %lu forks", tally->lost, rounds);
	return 0;
}
