// SPDX-License-Identifier: GPL-2.0-only
/*
 * Bring a block of memory online for the kernel, fill the cache from it, and
 * take it offline again: life_offline BLOCK PAGES_PER_BLOCK FULL_KB TABLES
 *
 * FULL_KB is the domain's size once Xen has filled the block. Prints how many
 * of the block's pages were marked, and exits 1 if the block stayed online.
 *
 * Any other kernel allocation in the block would rightly pin it. So this is one
 * process, which opens its files first and is silent until the end.
 */
#include <string.h>

#include "life.h"

#define KPF_MARKED	(1ULL << 42)	/* KPF_ARCH_3 */
#define CLAIMING	16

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

int main(int argc, char **argv)
{
	unsigned long block, pages, tables, marked = 0;
	int state, size, enabled, cached, kpageflags;
	uint64_t *flags;
	char path[64];
	bool offline;

	if (argc != 5)
		errx(2, "usage: life_offline BLOCK PAGES_PER_BLOCK FULL_KB TABLES");
	block = strtoul(argv[1], NULL, 0);
	pages = strtoul(argv[2], NULL, 0);
	tables = strtoul(argv[4], NULL, 0);

	snprintf(path, sizeof(path), "/sys/devices/system/memory/memory%lu/state", block);
	state = must_open(path, O_WRONLY);
	size = must_open("/sys/devices/system/xen_memory/xen_memory0/info/current_kb", O_RDONLY);
	enabled = must_open("/sys/kernel/mm/xen_ptcache/enabled", O_WRONLY);
	cached = must_open("/sys/kernel/mm/xen_ptcache/cached_pages", O_RDONLY);
	kpageflags = must_open("/proc/kpageflags", O_RDONLY);
	flags = map_fresh(pages * sizeof(*flags), MAP_POPULATE);

	/* The first read of a sysfs file allocates its buffer. */
	read_number(size);
	read_number(cached);

	if (!set_state(state, "online_kernel"))
		err(2, "%s", path);
	wait_for(size, strtoul(argv[3], NULL, 0));

	/* The cache steals no pageblock, so let ordinary tables claim one. */
	if (!set_state(enabled, "0"))
		err(2, "switching off");
	munmap(map_tables(CLAIMING), CLAIMING * PTE_SPAN);
	if (!set_state(enabled, "1"))
		err(2, "switching on");

	munmap(map_tables(tables), tables * PTE_SPAN);
	wait_for(cached, tables);

	if (pread(kpageflags, flags, pages * sizeof(*flags), block * pages * sizeof(*flags)) < 0)
		err(2, "kpageflags");
	for (unsigned long i = 0; i < pages; i++)
		marked += !!(flags[i] & KPF_MARKED);

	offline = set_state(state, "offline");
	printf("%lu\n", marked);
	return !offline;
}
