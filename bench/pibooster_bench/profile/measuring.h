/* SPDX-License-Identifier: GPL-2.0-only */
/* How a profiled program says which of its instructions count. */
#ifndef PIBOOSTER_MEASURING_H
#define PIBOOSTER_MEASURING_H

#include <stdio.h>
#include <time.h>

#include "markers.h"

static long long elapsed;

static __always_inline void mark(const int marker)
{
	asm volatile(".byte 0x0f, 0x1f, 0x80; .long %c0" : : "i"(marker) : "memory");
}

static inline long long now(void)
{
	struct timespec ts;

	clock_gettime(CLOCK_MONOTONIC, &ts);
	return ts.tv_sec * 1000000000LL + ts.tv_nsec;
}

static inline void resume_measuring(void)
{
	elapsed -= now();
	mark(MARKER_RESUME);
}

static inline void pause_measuring(void)
{
	mark(MARKER_PAUSE);
	elapsed += now();
}

/* Have the plugin write its counts, and print the nanoseconds measured. */
static inline void report(void)
{
	mark(MARKER_DUMP);
	printf("%lld\n", elapsed);
}

#endif
