// SPDX-License-Identifier: GPL-2.0-only
/*
 * Threads write while their process forks.
 *
 * One thread sweeps a heap in order, adding one to each page. No write may be
 * lost, and each child must get the heap as it was at one instant and keep it.
 * A write-protect that is skipped, or still queued at the TLB flush, lets the
 * sweep into the child's copy. Another thread makes and frees tables meanwhile.
 */
#include "fastpath.h"

/* Starts and ends inside a table, with a full one between. */
#define HEAP		(BOUNDARY - 40 * PAGE)
#define HEAP_PAGES	(ENTRIES + 80)
#define CHURN		(2 * BOUNDARY)

static void *heap;
static atomic_ulong *sweeps;	/* shared with the children */
static atomic_bool stop;

static void *keep_sweeping(void *unused)
{
	run_on(1);
	for (uint64_t n = 0; !stop; *sweeps = ++n) {
		for (size_t i = 0; i < HEAP_PAGES; i++) {
			expect(peek(heap, i) == n, "page %zu holds %lu after sweep %lu",
			       i, peek(heap, i), n);
			poke(heap, i, n + 1);
		}
	}
	return NULL;
}

static void *churn(void *unused)
{
	while (!stop) {
		void *p = map_anonymous(CHURN, 1, MAP_PRIVATE);

		expect(!peek(p, 0), "a new mapping holds old data");
		poke(p, 0, 1);
		need(!munmap(p, PAGE));
		usleep(2000);
	}
	return NULL;
}

static void check_snapshot(void)
{
	static uint64_t seen[HEAP_PAGES];
	unsigned long started;

	for (size_t i = 0; i < HEAP_PAGES; i++) {
		seen[i] = peek(heap, i);
		expect(!i || (seen[i] <= seen[i - 1] && seen[i] + 1 >= seen[0]),
		       "the child's page %zu is from sweep %lu, its first from %lu",
		       i, seen[i], seen[0]);
	}
	for (started = *sweeps; *sweeps < started + 2; )
		usleep(1000);
	for (size_t i = 0; i < HEAP_PAGES; i++)
		expect(peek(heap, i) == seen[i], "the parent wrote to the child's page %zu", i);
}

int main(int argc, char **argv)
{
	unsigned long rounds = rounds_argument(argc, argv);
	pthread_t sweeper, churner;

	heap = map_anonymous(HEAP, HEAP_PAGES, MAP_PRIVATE);
	sweeps = map_anonymous(0, 1, MAP_SHARED);
	need(!pthread_create(&sweeper, NULL, keep_sweeping, NULL));
	need(!pthread_create(&churner, NULL, churn, NULL));
	run_on(0);

	while (rounds--) {
		pid_t child = fork_or_die();

		if (!child) {
			/* It would wait for ever for a parent that has failed. */
			need(!prctl(PR_SET_PDEATHSIG, SIGKILL));
			check_snapshot();
			_exit(0);
		}
		expect_success(child);
	}
	stop = true;
	pthread_join(sweeper, NULL);
	pthread_join(churner, NULL);
	return 0;
}
