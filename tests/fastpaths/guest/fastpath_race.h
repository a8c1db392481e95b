/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A thread on CPU 1 that uses a region from the top down, while an operation on
 * CPU 0 goes through it from the bottom up. It keeps the pace that the operation
 * had last time, so that the two cross.
 */
#ifndef FASTPATH_RACE_H
#define FASTPATH_RACE_H

#include "fastpath.h"

#include <x86intrin.h>

struct race {
	size_t pages;
	void (*use)(size_t page);
	uint64_t started, ticks;	/* of the operation; the last one's duration */
	pthread_t thread;
	atomic_bool ready, go;
};

static inline void *run_racer(void *argument)
{
	struct race *race = argument;
	uint64_t ticks = race->ticks, start;

	run_on(1);
	race->ready = true;
	while (!race->go)
		;
	start = __rdtsc();
	for (size_t done = 1; done <= race->pages; done++) {
		while (__rdtsc() - start < ticks * done / race->pages)
			;
		race->use(race->pages - done);
	}
	return NULL;
}

/* Call the operation straight after this, and end_race() straight after that. */
static inline void begin_race(struct race *race)
{
	race->ready = false;
	race->go = false;
	need(!pthread_create(&race->thread, NULL, run_racer, race));
	while (!race->ready)
		sched_yield();
	race->started = __rdtsc();
	race->go = true;
}

static inline void end_race(struct race *race)
{
	race->ticks = __rdtsc() - race->started;
	need(!pthread_join(race->thread, NULL));
}

#endif
