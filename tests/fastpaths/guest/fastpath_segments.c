// SPDX-License-Identifier: GPL-2.0-only
/*
 * Each thread gets its own segment bases back: fastpath_segments ROUNDS
 *
 * Threads take turns on one CPU, in pairs that have the same GS base. One of them
 * has a selector in GS, loading which resets the base, and sets the base itself.
 */
#include "fastpath.h"

#include <asm/prctl.h>
#include <sys/syscall.h>

#define THREADS	4UL

static unsigned long rounds;
static uintptr_t slots[THREADS];
static __thread uintptr_t own;

static void *take_turns(void *argument)
{
	uintptr_t self = (uintptr_t)argument, *base;

	__atomic_store_n(&own, self, __ATOMIC_RELAXED);
	if (self)
		need(!syscall(SYS_arch_prctl, ARCH_SET_GS, &slots[self / 2]));
	else
		asm volatile("mov %%ss, %%eax; mov %%eax, %%gs; wrgsbase %0" : : "r" (slots) : "eax");

	for (unsigned long round = 0; round < rounds; round++) {
		usleep(100);
		asm volatile("rdgsbase %0" : "=r" (base));
		expect(base == &slots[self / 2], "thread %lu has another's GS base", self);
		expect(__atomic_load_n(&own, __ATOMIC_RELAXED) == self,
		       "thread %lu has another's FS base", self);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];

	rounds = rounds_argument(argc, argv);
	run_on(0);
	for (uintptr_t i = 0; i < THREADS; i++)
		need(!pthread_create(&threads[i], NULL, take_turns, (void *)i));
	for (size_t i = 0; i < THREADS; i++)
		need(!pthread_join(threads[i], NULL));
	return 0;
}
