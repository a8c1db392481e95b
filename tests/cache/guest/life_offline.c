// SPDX-License-Identifier: GPL-2.0-only
/*
 * Bring a block of memory online for the kernel, fill the cache from it, or only
 * a list of ready pages, and take it offline again:
 *
 *     life_offline cached|ready BLOCK PAGES_PER_BLOCK FULL_KB TABLES SECONDS FLAG
 *
 * FLAG is that of such pages in /proc/kpageflags.
 * FULL_KB is the domain's size once Xen has filled the block. Prints how many
 * of the block's pages were held. Exits 1 if the kernel refuses to take the
 * block offline, and 3 if it is still trying after SECONDS.
 *
 * The new block is where the kernel now allocates first, and any other
 * allocation would rightly pin it. So this is one process, which opens its files
 * and makes room in the slabs first, and is silent until the end.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>

#include "life.h"

#define KPF_LRU		(1ULL << 5)
#define CLAIMING	16
#define SPARE_OBJECTS	256
/* One node of an xarray covers this much of a file. */
#define NODE_SPAN	(64 * PAGE)

static int must_open(const char *path, int flags)
{
	int fd = open(path, flags);

	if (fd < 0)
		err(2, "%s", path);
	return fd;
}

static unsigned long read_number(int fd)
{
	char text[32] = "";

	if (pread(fd, text, sizeof(text) - 1, 0) <= 0)
		err(2, "pread");
	return strtoul(text, NULL, 10);
}

static void wait_for(int fd, unsigned long least)
{
	while (read_number(fd) < least)
		usleep(50000);
}

static bool set_state(int fd, const char *state)
{
	return pwrite(fd, state, strlen(state), 0) > 0;
}

static void run_on(int cpu)
{
	cpu_set_t set = {};

	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(2, "moving to CPU %d", cpu);
}

/*
 * The cache needs a node of its xarray for every 64 pages, and a mapping needs a
 * VMA. Make many of both and free every second one, so that their slabs stay and
 * no new one is needed.
 */
static void make_room_in_slabs(void)
{
	char *pages = map_fresh(2 * SPARE_OBJECTS * PAGE, 0);
	int fd = memfd_create("nodes", 0);

	for (long i = 0; i < 2 * SPARE_OBJECTS; i++)
		if (pwrite(fd, "x", 1, i * NODE_SPAN) != 1 ||
		    mprotect(pages + i * PAGE, PAGE, i % 2 ? PROT_READ : PROT_NONE))
			err(2, "filling slabs");

	for (long i = 0; i < 2 * SPARE_OBJECTS; i += 2)
		if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, i * NODE_SPAN, PAGE) ||
		    munmap(pages + i * PAGE, PAGE))
			err(2, "making room in slabs");
}

static void interrupt(int signal)
{
}

static unsigned long block, pages;
static uint64_t *flags;
static int kpageflags;

static unsigned long pages_with(uint64_t flag)
{
	unsigned long count = 0;

	if (pread(kpageflags, flags, pages * sizeof(*flags), block * pages * sizeof(*flags)) < 0)
		err(2, "kpageflags");
	for (unsigned long i = 0; i < pages; i++)
		count += (flags[i] & (flag | KPF_LRU)) == flag;
	return count;
}

int main(int argc, char **argv)
{
	int state, size, enabled, in_use, lists_enabled, on_lists, barrier, locks, error;
	unsigned long tables, others, held;
	uint64_t flag;
	char path[64];
	bool cached;

	if (argc != 8)
		errx(2, "usage: life_offline KIND BLOCK PAGES_PER_BLOCK FULL_KB TABLES SECONDS FLAG");
	cached = !strcmp(argv[1], "cached");
	block = strtoul(argv[2], NULL, 0);
	pages = strtoul(argv[3], NULL, 0);
	tables = strtoul(argv[5], NULL, 0);
	flag = strtoull(argv[7], NULL, 0);

	snprintf(path, sizeof(path), "/sys/devices/system/memory/memory%lu/state", block);
	state = must_open(path, O_WRONLY);
	size = must_open("/sys/devices/system/xen_memory/xen_memory0/info/current_kb", O_RDONLY);
	enabled = must_open("/sys/kernel/mm/xen_ptcache/enabled", O_WRONLY);
	in_use = must_open("/sys/kernel/mm/xen_ptcache/pte/in_use", O_RDONLY);
	lists_enabled = must_open("/sys/module/xen_ptready/parameters/enabled", O_WRONLY);
	on_lists = must_open("/sys/kernel/mm/xen_ptcache/ready_pages", O_RDONLY);
	barrier = must_open("/sys/module/rcutree/parameters/do_rcu_barrier", O_WRONLY);
	/* Only where a table's lock is too large for its struct page, as with lockdep. */
	locks = open("/sys/kernel/slab/page->ptl/shrink", O_WRONLY);
	kpageflags = must_open("/proc/kpageflags", O_RDONLY);
	flags = map_fresh(pages * sizeof(*flags), MAP_POPULATE);

	/* The first read of a sysfs file allocates its buffer. */
	read_number(size);
	read_number(in_use);
	read_number(on_lists);

	/* Each CPU has its own slabs. Writing files back would allocate too. */
	run_on(1);
	make_room_in_slabs();
	sync();

	if (!set_state(state, "online_kernel"))
		err(2, "%s", path);
	wait_for(size, strtoul(argv[4], NULL, 0));

	/* Neither the cache nor a list steals a pageblock, so let ordinary tables claim one. */
	if (!set_state(enabled, "0") || !set_state(lists_enabled, "0"))
		err(2, "switching off");
	munmap(map_tables(CLAIMING), CLAIMING * PTE_SPAN);
	if (!set_state(enabled, cached ? "1" : "0") || !set_state(lists_enabled, "1"))
		err(2, "switching on");

	others = read_number(in_use);
	munmap(map_tables(tables), tables * PTE_SPAN);
	/* A removed table has a ready page's flag until it is freed. */
	while (cached ? read_number(in_use) > others : pages_with(flag) > read_number(on_lists))
		usleep(50000);
	/* The page that lists the removed tables waits for RCU too, and would pin the block. */
	if (!set_state(barrier, "1"))
		err(2, "waiting for RCU");
	/* So would the empty slabs that held their locks. */
	if (locks >= 0 && !set_state(locks, "1"))
		err(2, "shrinking the locks' slabs");
	held = pages_with(flag);

	/* From the other CPU, so that this one's list must be drained too. */
	run_on(0);
	signal(SIGALRM, interrupt);
	alarm(atoi(argv[6]));
	error = set_state(state, "offline") ? 0 : errno;
	printf("%lu\n", held);
	return error == EINTR ? 3 : !!error;
}
