// SPDX-License-Identifier: GPL-2.0-only
/* Holds a value in a vector register while it spins and sleeps, and fails if that changes. */
#include <string.h>

#include "life.h"

#define ROUNDS	300

int main(void)
{
	uint64_t seed = fresh_seed(), in[4], out[4];

	for (size_t i = 0; i < 4; i++)
		in[i] = pattern(seed, i);
	for (int round = 0; round < ROUNDS; round++) {
		asm volatile("vmovdqu %1, %%ymm9\n"
			     "mov $300000, %%ecx\n"
			     "1: dec %%ecx\n"
			     "jnz 1b\n"
			     "vmovdqu %%ymm9, %0"
			     : "=m" (out) : "m" (in) : "ecx", "xmm9");
		if (memcmp(in, out, sizeof(in)))
			errx(1, "a vector register changed in round %d", round);
		if (round % 4 == 0)
			usleep(100);
	}
	return 0;
}
