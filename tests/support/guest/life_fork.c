// SPDX-License-Identifier: GPL-2.0-only
/*
 * A process load that checks itself: life_fork PROGRESS_FILE PAUSE_US
 *
 * Every child must see its parent's data and must not change it. One in
 * EXEC_EVERY also builds tables of its own, which must start empty, and execs.
 * Exits 1 on wrong data, 2 if it can't run, and 0 when the file is removed.
 */
#include <string.h>
#include <sys/wait.h>

#include "life.h"

#define EXEC_EVERY	16
#define WORDS		8

static uint64_t inherited[WORDS];

static bool holds(uint64_t seed)
{
	for (size_t i = 0; i < WORDS; i++)
		if (inherited[i] != pattern(seed, i))
			return false;
	return true;
}

/* Touch an unused PGD slot, which takes a new PUD, PMD and PTE table. */
static bool new_tables_are_empty(unsigned long n)
{
	void *want = (void *)((1 + n % 64) << 39);
	unsigned char resident[PTE_SPAN / PAGE];
	size_t mapped = 0;
	uint64_t *p;

	p = mmap(want, PTE_SPAN - PAGE, PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	if (p != want || __atomic_exchange_n(p, 1, __ATOMIC_RELAXED) ||
	    mincore(p, PTE_SPAN - PAGE, resident))
		return false;
	for (size_t i = 0; i < PTE_SPAN / PAGE - 1; i++)
		mapped += resident[i] & 1;
	return mapped == 1;
}

static int child(const char *self, unsigned long n)
{
	if (!holds(n))
		return 10;
	memset(inherited, 0, sizeof(inherited));
	if (n % EXEC_EVERY)
		return 0;
	if (!new_tables_are_empty(n / EXEC_EVERY))
		return 11;
	execl(self, self, "--exit", NULL);
	return 12;
}

int main(int argc, char **argv)
{
	unsigned long n, pause_us;
	int fd, status;

	if (argc == 2 && !strcmp(argv[1], "--exit"))
		return 0;
	if (argc != 3)
		errx(2, "usage: life_fork PROGRESS_FILE PAUSE_US");
	fd = progress_open(argv[1]);
	pause_us = strtoul(argv[2], NULL, 0);

	for (n = 0; progress(fd, n); n++) {
		pid_t pid;

		for (size_t i = 0; i < WORDS; i++)
			inherited[i] = pattern(n, i);
		pid = fork();
		if (pid < 0)
			err(2, "fork");
		if (!pid)
			_exit(child(argv[0], n));
		if (waitpid(pid, &status, 0) != pid)
			err(2, "waitpid");
		if (status)
			errx(1, "child %lu ended with wait status %#x", n, status);
		if (!holds(n))
			errx(1, "child %lu changed its parent's memory", n);
		if (pause_us)
			usleep(pause_us);
	}
	printf("%lu\n", n);
	return 0;
}
