// SPDX-License-Identifier: GPL-2.0-only
/*
 * Pages that were dropped or moved are gone from every CPU:
 *
 *	fastpath_gone zap|mremap ROUNDS
 *
 * A thread on another CPU keeps a page in its TLB by reading it, without
 * entering the kernel. Once the call has returned it must find an empty page.
 */
#include "fastpath.h"

#define PAGES	100UL
#define SIZE	(PAGES * PAGE)
#define HOME	(1UL << 40)
#define AWAY	(HOME + 3 * SIZE)

static void *const region = (void *)HOME;
static atomic_ulong filled, watching, emptied, checked;

static void *reader(void *rounds)
{
	run_on(1);
	for (unsigned long n = 1; n <= (unsigned long)rounds; n++) {
		while (filled < n)
			;
		peek(region, n % PAGES);
		watching = n;
		while (emptied < n)
			;
		expect(!peek(region, n % PAGES), "round %lu: a stale TLB entry shows the page", n);
		checked = n;
	}
	return NULL;
}

int main(int argc, char **argv)
{
	unsigned long rounds = rounds_argument(argc, argv);
	int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
	pthread_t thread;

	if (argc != 3)
		errx(2, "usage: fastpath_gone zap|mremap ROUNDS");
	map_anonymous(HOME, PAGES, MAP_PRIVATE);
	run_on(0);
	need(!pthread_create(&thread, NULL, reader, (void *)rounds));

	for (unsigned long n = 1; n <= rounds; n++) {
		for (size_t i = 0; i < PAGES; i++)
			poke(region, i, n);
		filled = n;
		while (watching < n)
			;
		if (!strcmp(argv[1], "zap"))
			need(!madvise(region, SIZE, MADV_DONTNEED));
		else
			need(mremap(region, SIZE, SIZE, flags, AWAY) != MAP_FAILED);
		emptied = n;
		while (checked < n)
			;
		need(!munmap((void *)AWAY, SIZE));
	}
	need(!pthread_join(thread, NULL));
	return 0;
}
