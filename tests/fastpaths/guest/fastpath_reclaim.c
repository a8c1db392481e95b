// SPDX-License-Identifier: GPL-2.0-only
/*
 * MADV_DONTNEED frees the tables that it has emptied, and no other:
 *
 *	fastpath_reclaim ROUNDS
 *
 * It needs CONFIG_PT_RECLAIM, and swap for its swap entries. Each table holds
 * runs of pages between swap entries and holes. Some have a guard marker, which
 * outlives the call and so must its table, and the two outermost are covered
 * only in part. Then a thread on another CPU writes while its tables are freed.
 */
#include "fastpath.h"

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL	102
#endif

#define TABLES	8UL
#define PAGES	(TABLES * ENTRIES)
#define HOME	(1UL << 40)

static void *const region = (void *)HOME;
static atomic_bool stop;

/* Counted by the kernel exactly, unlike the resident size. */
static long tables(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];
	long kib = -1;

	need(status);
	while (kib < 0 && fgets(line, sizeof(line), status))
		if (!strncmp(line, "VmPTE:", 6))
			kib = strtol(line + 6, NULL, 10);
	fclose(status);
	need(kib >= 0);
	return kib * 1024 / PAGE;
}

static void drop(size_t first, size_t pages)
{
	need(!madvise(region + first * PAGE, pages * PAGE, MADV_DONTNEED));
}

static void lay_out(unsigned long round, size_t first, size_t end)
{
	for (size_t i = 0; i < PAGES; i++)
		poke(region, i, pattern(round, i));

	for (size_t i = first + random() % 100; i + 4 < end; i += 4 + random() % 200) {
		int advice = random() % 2 ? MADV_PAGEOUT : MADV_DONTNEED;

		need(!madvise(region + i * PAGE, (1 + random() % 4) * PAGE, advice));
	}
}

static void drop_beside_live_entries(unsigned long round)
{
	size_t first = 1 + random() % (ENTRIES - 1), end = PAGES - 1 - random() % (ENTRIES - 1);
	/* At both ends of a table, and within the first and the last run of another. */
	const size_t guards[] = {
		1 * ENTRIES + (round % 2 ? 0 : 1 + random() % 63),
		3 * ENTRIES - 1 - (round % 2 ? 0 : 1 + random() % 63),
		4 * ENTRIES + random() % ENTRIES,
	};
	long empty = TABLES - 2 - ARRAY_SIZE(guards), freed;

	lay_out(round, first, end);
	for (size_t i = 0; i < ARRAY_SIZE(guards); i++)
		need(!madvise(region + guards[i] * PAGE, PAGE, MADV_GUARD_INSTALL));

	freed = tables();
	drop(first, end - first);
	freed -= tables();

	for (size_t i = 0; i < ARRAY_SIZE(guards); i++)
		expect(signal_from(region, guards[i], false) == SIGSEGV,
		       "round %lu: the guard at page %zu has gone with its table",
		       round, guards[i]);
	expect(freed == empty, "round %lu: %ld tables were freed, not %ld", round, freed, empty);

	for (size_t i = 0, next = 0; i < PAGES; i++) {
		uint64_t expected = i < first || i >= end ? pattern(round, i) : 0;

		if (next < ARRAY_SIZE(guards) && i == guards[next])
			next++;
		else
			expect(peek(region, i) == expected, "round %lu: page %zu holds %#lx, not %#lx",
			       round, i, peek(region, i), expected);
	}
}

static void *writer(void *unused)
{
	run_on(1);
	for (uint64_t n = 1; !stop; n++) {
		size_t page = n * 61 % PAGES;
		uint64_t value;

		poke(region, page, n);
		value = peek(region, page);
		expect(!value || value == n, "page %zu holds %#lx after a write of %#lx",
		       page, value, n);
	}
	return NULL;
}

/* A page that went with its table would also upset the accounts, which exit checks. */
static void drop_under_a_writer(void)
{
	long before = tables();
	pthread_t thread;

	stop = false;
	need(!pthread_create(&thread, NULL, writer, NULL));
	for (int i = 0; i < 50; i++) {
		usleep(1000);
		drop(0, PAGES);
	}
	stop = true;
	need(!pthread_join(thread, NULL));

	drop(0, PAGES);
	/* The thread's stack may have brought a table at each level, and so may this region. */
	expect(tables() <= before + 5, "%ld tables are left over", tables() - before);
	for (size_t i = 0; i < PAGES; i++)
		expect(!peek(region, i), "page %zu holds %#lx, not 0", i, peek(region, i));
}

int main(int argc, char **argv)
{
	unsigned long rounds = rounds_argument(argc, argv);

	run_on(0);
	for (unsigned long round = 1; round <= rounds; round++) {
		srandom(round);
		map_anonymous(HOME, PAGES, MAP_PRIVATE);
		drop_beside_live_entries(round);
		need(!munmap(region, PAGES * PAGE));

		map_anonymous(HOME, PAGES, MAP_PRIVATE);
		drop_under_a_writer();
		need(!munmap(region, PAGES * PAGE));
	}
	return 0;
}
