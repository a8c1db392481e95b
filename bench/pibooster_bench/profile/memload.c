// SPDX-License-Identifier: GPL-2.0-only
/*
 * The memory operations and switches whose costs are profiled.
 *
 *	memload OPERATION COUNT [MIB]
 *
 * Prints the nanoseconds that COUNT operations took after a warm-up. Each
 * checks that it did its work, outside the measurement. A first touch also
 * prints the KiB that the last operation made resident.
 */
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measuring.h"

#define PAGE		4096UL
#define TABLE_SPAN	(512 * PAGE)
#define RW		(PROT_READ | PROT_WRITE)
#define ANONYMOUS	(MAP_PRIVATE | MAP_ANONYMOUS)
/* Fixed, so that the number of tables is too. */
#define HOME		((char *)0x200000000000)
/* Tables in each burst of "tables": what a few processes need. */
#define BURST		128
#define SPARSE_STRIDE	(8 * PAGE)

#define need(call) do {							\
	if (!(call))							\
		err(1, "%s", #call);					\
} while (0)

#define measured(call) do {						\
	begin();							\
	call;								\
	end();								\
} while (0)

static size_t size;
static bool warm;
static long resident_kib;

static void begin(void)
{
	if (warm)
		resume_measuring();
}

static void end(void)
{
	if (warm)
		pause_measuring();
}

static void map(char *where, size_t length)
{
	need(mmap(where, length, RW, ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == where);
}

static void store(char *region, char value)
{
	for (size_t i = 0; i < size; i += PAGE)
		__atomic_store_n(&region[i], value, __ATOMIC_RELAXED);
}

static void check(const char *region, char value)
{
	for (size_t i = 0; i < size; i += PAGE)
		if (region[i] != value)
			errx(1, "page %zu holds %d, not %d", i / PAGE, region[i], value);
}

static void map_dirty(void)
{
	map(HOME, size);
	need(!madvise(HOME, size, MADV_POPULATE_WRITE));
	store(HOME, 1);
}

/* To an address at which no whole table can be moved. */
static void move(long count)
{
	char *to = HOME + size + 2 * TABLE_SPAN + PAGE;

	while (count--) {
		map_dirty();
		measured(need(mremap(HOME, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to));
		check(to, 1);
		need(!munmap(to, size));
	}
}

/* One operation takes write access away, and gives it back. */
static void protect(long count)
{
	map_dirty();
	while (count--) {
		measured(need(!mprotect(HOME, size, PROT_READ) && !mprotect(HOME, size, RW)));
		store(HOME, 1);
	}
}

static void unmap(long count)
{
	while (count--) {
		map_dirty();
		measured(need(!munmap(HOME, size)));
	}
}

static void drop(long count)
{
	while (count--) {
		map_dirty();
		measured(need(!madvise(HOME, size, MADV_DONTNEED)));
		check(HOME, 0);
	}
}

/* This file walks the page tables, so it is exact, as /proc/self/status is not. */
static long anonymous_kib(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "r");
	char line[256];
	long kib;

	need(file);
	do
		need(fgets(line, sizeof(line), file));
	while (sscanf(line, "Anonymous: %ld", &kib) != 1);
	fclose(file);
	return kib;
}

static void first_touch(long count, void (*pattern)(char *region, char value))
{
	while (count--) {
		map(HOME, size);
		resident_kib = -anonymous_kib();
		measured(pattern(HOME, 1));
		resident_kib += anonymous_kib();
	}
}

static void load_and_store(char *region, char value)
{
	for (size_t i = 0; i < size; i += PAGE) {
		if (__atomic_load_n(&region[i], __ATOMIC_RELAXED))
			errx(1, "the new page %zu is not empty", i / PAGE);
		__atomic_store_n(&region[i], value, __ATOMIC_RELAXED);
	}
}

static void store_sparsely(char *region, char value)
{
	for (size_t i = 0; i < size; i += SPARSE_STRIDE)
		__atomic_store_n(&region[i], value, __ATOMIC_RELAXED);
}

/* Half as many writes as there are pages, and the same ones every time. */
static void store_at_random(char *region, char value)
{
	unsigned short seed[3] = { 1, 2, 3 };
	size_t pages = size / PAGE;

	for (size_t i = 0; i < pages / 2; i++)
		__atomic_store_n(&region[nrand48(seed) % pages * PAGE], value, __ATOMIC_RELAXED);
}

static void touch(long count)
{
	first_touch(count, store);
}

static void read_then_write(long count)
{
	first_touch(count, load_and_store);
}

static void touch_sparsely(long count)
{
	first_touch(count, store_sparsely);
}

static void touch_at_random(long count)
{
	first_touch(count, store_at_random);
}

/* A parent writes to each page again after its child has gone. */
static void rewrite(long count)
{
	map_dirty();
	while (count--) {
		pid_t child = fork();

		need(child >= 0);
		if (!child)
			_exit(0);
		need(waitpid(child, NULL, 0) == child);
		measured(store(HOME, 2));
	}
}

static void system_call(long count)
{
	begin();
	while (count--)
		syscall(SYS_getppid);
	end();
}

static void run_on(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	need(!sched_setaffinity(0, sizeof(set), &set));
}

static void stop(pid_t child)
{
	need(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
}

/* To another process and back. Under SCHED_FIFO a yield always switches. */
static void yield(long count)
{
	struct sched_param priority = { .sched_priority = 1 };
	pid_t child;

	run_on(0);
	need(!sched_setscheduler(0, SCHED_FIFO, &priority));
	child = fork();
	need(child >= 0);
	while (!child)
		sched_yield();

	sched_yield();
	begin();
	while (count--)
		sched_yield();
	end();
	stop(child);
}

static void round_trip(long count)
{
	int there[2], back[2];
	char byte = 0;
	pid_t child;

	run_on(0);
	need(!pipe(there) && !pipe(back));
	child = fork();
	need(child >= 0);
	while (!child)
		need(read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1);

	need(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
	begin();
	while (count--)
		need(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
	end();
	stop(child);
}

/* Bursts of tables, on each CPU in turn. A pause lets each burst's tables come back. */
static void tables(long count)
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN);

	begin();
	for (long burst = 0; burst < (warm ? count : cpus); burst++) {
		run_on(burst % cpus);
		map(HOME, BURST * TABLE_SPAN);
		for (size_t i = 0; i < BURST; i++)
			__atomic_load_n(&HOME[i * TABLE_SPAN], __ATOMIC_RELAXED);
		need(!munmap(HOME, BURST * TABLE_SPAN));
		usleep(50000);
	}
	end();
}

/* All that the machine does until the input ends. */
static void wait_for_input(long count)
{
	if (!warm)
		return;

	begin();
	puts("measuring");
	fflush(stdout);
	while (getchar() != EOF)
		;
	end();
}

static const struct {
	const char *name;
	void (*run)(long count);
} operations[] = {
	{ "mremap", move }, { "mprotect", protect }, { "munmap", unmap }, { "dontneed", drop },
	{ "touch", touch }, { "readwrite", read_then_write }, { "sparse", touch_sparsely },
	{ "random", touch_at_random }, { "rewrite", rewrite }, { "syscall", system_call },
	{ "switch", yield }, { "pipe", round_trip }, { "tables", tables },
	{ "wait", wait_for_input }, {}
};

int main(int argc, char **argv)
{
	long count = argc > 2 ? atol(argv[2]) : 0;

	size = argc > 3 ? (size_t)atol(argv[3]) << 20 : 0;

	for (int i = 0; count > 0 && operations[i].name; i++) {
		if (strcmp(argv[1], operations[i].name))
			continue;
		operations[i].run(1);
		warm = true;
		operations[i].run(count);
		report();
		if (resident_kib)
			printf("%ld\n", resident_kib);
		return 0;
	}

	errx(2, "usage: memload OPERATION COUNT [MIB]");
}
