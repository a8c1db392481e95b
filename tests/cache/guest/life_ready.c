// SPDX-License-Identifier: GPL-2.0-only
/*
 * Use the pages that wait, read-only, to become a live process's tables.
 *
 *   life_ready fill CPU    leave that CPU's list just filled; exits 1 if it never is
 *   life_ready peak N      make N tables on each CPU, and print the most ready pages seen
 *   life_ready release N   make N tables, and trace while they are removed
 *   life_ready unused N    have N tables allocated and freed without being used
 *   life_ready race N      make and remove N rounds of tables on two CPUs at once
 *
 * A page that is freed read-only crashes the kernel when it is next used, so the
 * last two end by using the pages that were freed most recently.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "life.h"

#define READY_PAGES	"/sys/kernel/mm/xen_ptcache/ready_pages"
#define TRACING_ON	"/sys/kernel/tracing/tracing_on"
#define MOST_TRIES	300
#define RACE_TABLES	48UL
/* Each of the race's rounds needs new tables at every level. */
#define RACE_HOME	((char *)(1UL << 40))

static void run_on(int cpu)
{
	cpu_set_t set = {};

	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(2, "moving to CPU %d", cpu);
}

static unsigned long ready_pages(void)
{
	int fd = open(READY_PAGES, O_RDONLY);
	char text[32] = "";

	if (read(fd, text, sizeof(text) - 1) <= 0)
		err(2, READY_PAGES);
	close(fd);
	return strtoul(text, NULL, 10);
}

static void fill(unsigned long cpu)
{
	run_on(cpu);
	for (int i = 0; i < MOST_TRIES; i++) {
		unsigned long before = ready_pages();

		map_tables(1);
		if (ready_pages() > before)
			return;
	}
	errx(1, "CPU %lu's list is never filled", cpu);
}

static void peak(unsigned long tables)
{
	unsigned long most = 0;

	for (unsigned long i = 0; i < 2 * tables; i++) {
		unsigned long now;

		/* At different rates, so that the lists are full together at some time. */
		run_on(i % 3 == 0);
		map_tables(1);
		now = ready_pages();
		most = now > most ? now : most;
	}
	printf("%lu\n", most);
}

static void release(unsigned long tables)
{
	int fd = open(TRACING_ON, O_WRONLY);
	void *region = map_tables(tables);

	if (write(fd, "1", 1) != 1 || munmap(region, tables * PTE_SPAN) || write(fd, "0", 1) != 1)
		err(2, "tracing");
}

/* Tables are freed after a grace period. A pipe's buffers are unmovable pages, as they are. */
static void use_freed_pages(void)
{
	static char data[MIB];
	int ends[2];

	usleep(100000);
	for (int cpu = 0; cpu < 2; cpu++) {
		run_on(cpu);
		if (pipe(ends) || fcntl(ends[1], F_SETPIPE_SZ, MIB) < 0 ||
		    write(ends[1], data, MIB) != MIB)
			err(1, "filling a pipe");
	}
}

/* A read fault on a file allocates its table first. Beyond the file's end, it fails then. */
static void unused(unsigned long tables)
{
	int fd = memfd_create("empty", 0);
	char *region = mmap(NULL, 3 * PTE_SPAN, PROT_READ, MAP_SHARED, fd, 0);

	while (tables--)
		if (!madvise(region + PTE_SPAN, PAGE, MADV_POPULATE_READ) || errno != EFAULT)
			err(2, "reading beyond the end of a file");
	use_freed_pages();
}

static atomic_ulong begun, ended;

static uint64_t *word_of(int cpu, unsigned long table)
{
	return (uint64_t *)(RACE_HOME + table * PTE_SPAN + cpu * PAGE);
}

/* Both CPUs fault on the same missing tables, and the loser frees its own unused. */
static void touch_tables(int cpu, unsigned long round)
{
	for (unsigned long i = 0; i < RACE_TABLES; i++)
		if (__atomic_exchange_n(word_of(cpu, i), pattern(round, i), __ATOMIC_RELAXED))
			errx(1, "round %lu: fresh memory under table %lu is not zero", round, i);
}

static void check_tables(unsigned long round)
{
	unsigned char resident[PTE_SPAN / PAGE];

	for (unsigned long i = 0; i < RACE_TABLES; i++) {
		if (mincore(word_of(0, i), PTE_SPAN, resident))
			err(2, "mincore");
		if (memchr(resident + 2, 1, sizeof(resident) - 2))
			errx(1, "round %lu: table %lu was not empty", round, i);
		if (*word_of(0, i) != pattern(round, i) || *word_of(1, i) != pattern(round, i))
			errx(1, "round %lu: a write under table %lu was lost", round, i);
	}
}

static void *second_racer(void *rounds)
{
	run_on(1);
	for (unsigned long round = 1; round <= (unsigned long)rounds; round++) {
		while (begun < round)
			;
		touch_tables(1, round);
		ended = round;
	}
	return NULL;
}

static void race(unsigned long rounds)
{
	const size_t size = RACE_TABLES * PTE_SPAN;
	pthread_t thread;

	run_on(0);
	if (pthread_create(&thread, NULL, second_racer, (void *)rounds))
		errx(2, "no thread");
	for (unsigned long round = 1; round <= rounds; round++) {
		if (mmap(RACE_HOME, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS |
			 MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED)
			err(2, "mmap");
		begun = round;
		touch_tables(0, round);
		while (ended < round)
			;
		check_tables(round);
		munmap(RACE_HOME, size);
	}
	pthread_join(thread, NULL);
	use_freed_pages();
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(unsigned long number);
	} commands[] = {
		{ "fill", fill }, { "peak", peak }, { "release", release }, { "unused", unused },
		{ "race", race }, {}
	};

	for (int i = 0; argc == 3 && commands[i].name; i++) {
		if (!strcmp(argv[1], commands[i].name)) {
			commands[i].run(strtoul(argv[2], NULL, 0));
			return 0;
		}
	}
	errx(2, "usage: life_ready fill|peak|release|unused|race NUMBER");
}
