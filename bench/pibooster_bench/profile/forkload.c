// SPDX-License-Identifier: GPL-2.0-only
/*
 * The small dynamically linked program whose process costs are profiled.
 *
 *	forkload exit|exec|sh|spawn COUNT
 *	forkload dirty|dense COUNT MIB
 *
 * Prints the nanoseconds that COUNT operations took after a warm-up. With no
 * argument it exits at once: that is the program which exec and sh run.
 */
#include <err.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measuring.h"

#define WARM_UP	2

enum operation { FORK_EXIT, FORK_EXEC, FORK_SH, SPAWN };

static char *self;

static pid_t spawn(void)
{
	pid_t pid;

	return posix_spawn(&pid, self, NULL, NULL, (char *[]){ self, NULL }, __environ) ? -1 : pid;
}

static void operate(enum operation operation)
{
	pid_t pid = operation == SPAWN ? spawn() : fork();
	int status;

	if (pid < 0)
		err(1, "fork");
	if (!pid) {
		if (operation == FORK_EXIT)
			_exit(0);
		if (operation == FORK_EXEC)
			execl(self, self, NULL);
		else
			execl("/bin/sh", "sh", "-c", self, NULL);
		_exit(127);
	}
	if (waitpid(pid, &status, 0) != pid)
		err(1, "waitpid");
	/* A child that failed to run would look like a fast one. */
	if (status)
		errx(1, "the child failed with wait status %#x", status);
}

static void measure(enum operation operation, long count)
{
	resume_measuring();
	while (count--)
		operate(operation);
	pause_measuring();
}

static void warm_up(enum operation operation)
{
	for (int i = 0; i < WARM_UP; i++)
		operate(operation);
}

static void measure_small(enum operation operation, long count)
{
	warm_up(operation);
	measure(operation, count);
}

static void write_to(void *heap, size_t size)
{
	if (madvise(heap, size, MADV_POPULATE_WRITE))
		err(1, "writing to the heap");
}

/*
 * A fork leaves the heap write-protected, which spares the next fork that work.
 * So a "dirty" heap is written again each time, outside the measurement. A
 * "dense" one is not: what remains is the cost of full tables.
 */
static void measure_heap(long count, size_t size, bool dirty)
{
	void *heap = mmap(NULL, size, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (heap == MAP_FAILED)
		err(1, "mmap");
	warm_up(FORK_EXIT);

	if (!dirty) {
		write_to(heap, size);
		operate(FORK_EXIT);
	}
	while (count--) {
		if (dirty)
			write_to(heap, size);
		measure(FORK_EXIT, 1);
	}
}

int main(int argc, char **argv)
{
	long count;

	if (argc == 1)
		return 0;

	self = argv[0];
	count = argc > 2 ? atol(argv[2]) : 0;
	if (count < 1)
		errx(2, "COUNT must be a positive number");

	if (!strcmp(argv[1], "exit"))
		measure_small(FORK_EXIT, count);
	else if (!strcmp(argv[1], "exec"))
		measure_small(FORK_EXEC, count);
	else if (!strcmp(argv[1], "sh"))
		measure_small(FORK_SH, count);
	else if (!strcmp(argv[1], "spawn"))
		measure_small(SPAWN, count);
	else if (!strcmp(argv[1], "dirty") && argc == 4)
		measure_heap(count, (size_t)atol(argv[3]) << 20, true);
	else if (!strcmp(argv[1], "dense") && argc == 4)
		measure_heap(count, (size_t)atol(argv[3]) << 20, false);
	else
		errx(2, "usage: forkload exit|exec|sh|spawn COUNT, or dirty|dense COUNT MIB");

	report();
	return 0;
}
