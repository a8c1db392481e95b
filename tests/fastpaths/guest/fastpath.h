/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What the fast paths' test programs share. Each exits 1 on wrong behaviour,
 * and 2 if it can't run.
 */
#ifndef FASTPATH_H
#define FASTPATH_H

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "life.h"

#define ENTRIES		512UL	/* in a table */
/* A table of each level ends here, as far as the program's addresses reach. */
#define BOUNDARY	(1UL << (sizeof(long) == 8 ? 40 : 30))
#define RW		(PROT_READ | PROT_WRITE)
#define ARRAY_SIZE(a)	(sizeof(a) / sizeof((a)[0]))

#define expect(condition, ...) do {					\
	if (!(condition))						\
		errx(1, __VA_ARGS__);					\
} while (0)

#define need(call) do {							\
	if (!(call))							\
		err(2, "%s", #call);					\
} while (0)

static inline unsigned long rounds_argument(int argc, char **argv)
{
	unsigned long rounds = argc > 1 ? strtoul(argv[argc - 1], NULL, 0) : 0;

	if (!rounds)
		errx(2, "the last argument must be a number of rounds");
	return rounds;
}

/* The first word of a page. Relaxed atomics keep every access in the program. */
static inline uint64_t peek(const void *base, size_t page)
{
	return __atomic_load_n((const uint64_t *)(base + page * PAGE), __ATOMIC_RELAXED);
}

static inline void poke(void *base, size_t page, uint64_t value)
{
	__atomic_store_n((uint64_t *)(base + page * PAGE), value, __ATOMIC_RELAXED);
}

/* Map at exactly @address, or anywhere if that is 0. Anonymous if @fd is -1. */
static inline void *map_at(uintptr_t address, size_t pages, int prot, int flags, int fd,
			   size_t first_page)
{
	void *p;

	flags |= (address ? MAP_FIXED_NOREPLACE : 0) | (fd < 0 ? MAP_ANONYMOUS : 0);
	p = mmap((void *)address, pages * PAGE, prot, flags, fd, first_page * PAGE);
	if (p == MAP_FAILED)
		err(2, "mmap of %zu pages at %#lx", pages, address);
	/* Keep to small pages on a native kernel, as PV does. */
	madvise(p, pages * PAGE, MADV_NOHUGEPAGE);
	return p;
}

static inline void *map_anonymous(uintptr_t address, size_t pages, int flags)
{
	return map_at(address, pages, RW, flags, -1, 0);
}

/*
 * An unnamed file in the current directory, whose page N starts with pattern(0, N).
 * It is written several pages at a time, which gives large folios where there are any.
 */
static inline int patterned_file(size_t pages)
{
	int fd = open(".", O_TMPFILE | O_RDWR, 0600);
	static uint64_t chunk[8][PAGE / sizeof(uint64_t)];

	need(fd >= 0);
	for (size_t done = 0, n; done < pages; done += n) {
		for (n = 0; n < ARRAY_SIZE(chunk) && done + n < pages; n++)
			chunk[n][0] = pattern(0, done + n);
		need(write(fd, chunk, n * PAGE) == n * PAGE);
	}
	return fd;
}

/* How many of @pages from @first on have @flag in /proc/self/pagemap? */
static inline size_t count_pages(const void *first, size_t pages, uint64_t flag)
{
	int pagemap = open("/proc/self/pagemap", O_RDONLY);
	uint64_t entries[pages];
	size_t count = 0;

	need(pread(pagemap, entries, sizeof(entries), (uintptr_t)first / PAGE * 8) == pages * 8);
	close(pagemap);
	for (size_t i = 0; i < pages; i++)
		count += !!(entries[i] & flag);
	return count;
}

static inline void run_on(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	need(!sched_setaffinity(0, sizeof(set), &set));
}

static inline pid_t fork_or_die(void)
{
	pid_t pid = fork();

	need(pid >= 0);
	return pid;
}

static inline void expect_success(pid_t child)
{
	int status;

	need(waitpid(child, &status, 0) == child);
	expect(!status, "a child ended with wait status %#x", status);
}

static sigjmp_buf fault_return;

static inline void on_fault(int number)
{
	siglongjmp(fault_return, number);
}

/* The signal that a read or a write of a page raises, or 0. For one thread only. */
static inline int signal_from(void *base, size_t page, bool write)
{
	int number;

	signal(SIGSEGV, on_fault);
	signal(SIGBUS, on_fault);
	number = sigsetjmp(fault_return, 1);
	if (!number) {
		uint64_t value = peek(base, page);

		if (write)
			poke(base, page, value);
	}
	signal(SIGSEGV, SIG_DFL);
	signal(SIGBUS, SIG_DFL);
	return number;
}

#endif
