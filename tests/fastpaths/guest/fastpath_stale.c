// SPDX-License-Identifier: GPL-2.0-only
/*
 * Copy-on-write flushes the old page from every CPU: fastpath_stale ROUNDS
 *
 * A thread on another CPU keeps the old page in its TLB by reading it, without
 * entering the kernel. It must see the write that made the copy.
 */
#include "fastpath.h"

#define PAGES	64UL

static void *pages;
/* In shared memory, so that writing them takes no fault. Both count writes. */
static struct {
	atomic_ulong watching, written;
} *turn;

static void *reader(void *total)
{
	run_on(1);
	for (unsigned long n = 1; n <= (unsigned long)total; n++) {
		peek(pages, n % PAGES);
		turn->watching = n;
		while (turn->written < n)
			peek(pages, n % PAGES);
		expect(peek(pages, n % PAGES) == n, "write %lu is hidden by a stale TLB entry", n);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	unsigned long rounds = rounds_argument(argc, argv), n = 0;
	pthread_t thread;

	pages = map_anonymous(0, PAGES, MAP_PRIVATE | MAP_POPULATE);
	turn = map_anonymous(0, 1, MAP_SHARED | MAP_POPULATE);
	run_on(0);
	need(!pthread_create(&thread, NULL, reader, (void *)(rounds * PAGES)));

	while (rounds--) {
		/* While the child lives, each first write has to copy. */
		pid_t child = fork_or_die();

		if (!child) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			for (;;)
				pause();
		}
		for (size_t i = 0; i < PAGES; i++) {
			n++;
			while (turn->watching < n)
				;
			poke(pages, n % PAGES, n);
			turn->written = n;
		}
		need(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
	}
	need(!pthread_join(thread, NULL));
	return 0;
}
