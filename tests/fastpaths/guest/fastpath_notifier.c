// SPDX-License-Identifier: GPL-2.0-only
/*
 * Copy pages on write, in an mm with or without a notifier:
 *
 *	fastpath_notifier with|without PAGES
 *
 * Prints how many TLB flushes Linux made meanwhile. A copy that is one multicall
 * makes none, and so tells no secondary TLB. Needs two CPUs.
 */
#include "fastpath.h"

#include <sys/ioctl.h>

#define TRACING	"/sys/kernel/tracing/"
#define FLUSH	"xen_mmu_flush_tlb_"

/* A flush is of the second kind while a CPU that the process left still has its mm. */
static const char *const switches[] = {
	TRACING "events/xen/" FLUSH "one_user/enable",
	TRACING "events/xen/" FLUSH "multi/enable",
};

/* The grant device registers its notifier before it finds the grant to be bad. */
static void add_notifier(void)
{
	struct {
		uint32_t count, pad;
		uint64_t offset;
		uint32_t domain, grant;
	} map = { .count = 1, .grant = ~0U };
	int fd = open("/dev/xen/gntdev", O_RDWR);

	need(!ioctl(fd, _IOC(_IOC_NONE, 'G', 0, sizeof(map)), &map));
	mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, map.offset);
}

static void trace(const char *on)
{
	for (size_t i = 0; i < ARRAY_SIZE(switches); i++) {
		int fd = open(switches[i], O_WRONLY);

		need(write(fd, on, 1) == 1);
		close(fd);
	}
}

int main(int argc, char **argv)
{
	unsigned long pages = rounds_argument(argc, argv), flushes = 0;
	void *region = map_anonymous(0, pages, MAP_PRIVATE);
	char line[256];
	FILE *log;

	if (!strcmp(argv[1], "with"))
		add_notifier();
	/* Each page is the zero page then, which a write has to replace. */
	for (size_t i = 0; i < pages; i++)
		peek(region, i);
	need(!close(open(TRACING "trace", O_WRONLY | O_TRUNC)));

	run_on(0);
	trace("1");
	for (size_t i = 0; i < pages; i++) {
		if (i == pages / 2)
			run_on(1);
		poke(region, i, pattern(0, i));
	}
	trace("0");

	for (size_t i = 0; i < pages; i++)
		expect(peek(region, i) == pattern(0, i), "the write to page %zu was lost", i);
	log = fopen(TRACING "trace", "r");
	need(log);
	while (fgets(line, sizeof(line), log))
		flushes += !!strstr(line, FLUSH);
	printf("%lu\n", flushes);
	return 0;
}
