// SPDX-License-Identifier: GPL-2.0-only
/*
 * Accessed and dirty bits survive an update of their entries:
 *
 *	fastpath_bits lazyfree|shmem|file|accessed fork|mprotect|mremap|munmap|zap ROUNDS
 *
 * A round cleans a region's entries, uses its odd pages, performs the operation,
 * and has the kernel act on the bits. After the first round the use races with
 * the operation, where it can: that catches a batch which writes back what it
 * read earlier. The even pages are the control: the kernel must be seen to treat
 * them as unused.
 */
#include "fastpath_race.h"

#define PAGES	256UL
#define SIZE	(PAGES * PAGE)
#define HOME	((1UL << 40) - SIZE / 2)
#define AWAY	((2UL << 40) - SIZE / 4)

enum memory { LAZYFREE, SHMEM, DISK_FILE, ACCESSED };
enum operation { FORK, MPROTECT, MREMAP, MUNMAP, ZAP };

static const char *const memories[] = { "lazyfree", "shmem", "file", "accessed", NULL };
static const char *const operations[] = { "fork", "mprotect", "mremap", "munmap", "zap", NULL };

static enum memory memory;
static enum operation operation;
static unsigned long round_number;
static void *region;
static int fd = -1;

static int choose(const char *const *names, const char *name)
{
	for (int i = 0; names[i]; i++)
		if (!strcmp(names[i], name))
			return i;
	errx(2, "unknown argument %s", name);
}

static void read_all(void)
{
	for (size_t i = 0; i < PAGES; i++)
		peek(region, i);
}

static void clear_accessed_bits(void)
{
	int control = open("/proc/self/clear_refs", O_WRONLY);

	need(write(control, "1", 1) == 1);
	close(control);
	/* That flushed no TLB, and a hit wouldn't set the bit again. */
	need(!mprotect(region, SIZE, PROT_READ) && !mprotect(region, SIZE, RW));
}

/* Leave every page mapped and clean. But for a disk file, the next use won't fault. */
static void prepare(void)
{
	if (memory == SHMEM) {
		fd = memfd_create("bits", 0);
		need(!ftruncate(fd, SIZE));
	} else if (memory == DISK_FILE) {
		fd = patterned_file(PAGES);
		need(!fdatasync(fd));
	}
	region = map_at(HOME, PAGES, RW, fd < 0 ? MAP_PRIVATE : MAP_SHARED, fd, 0);
	if (fd >= 0) {
		read_all();
		return;
	}
	for (size_t i = 0; i < PAGES; i++)
		poke(region, i, pattern(0, i));
	if (memory == LAZYFREE)
		need(!madvise(region, SIZE, MADV_FREE));
	else
		clear_accessed_bits();
}

static void use_if_odd(size_t page)
{
	if (page % 2 && memory == ACCESSED)
		peek((void *)HOME, page);
	else if (page % 2)
		poke((void *)HOME, page, pattern(round_number, page));
}

/* Returns the child, if the operation made one. */
static pid_t operate(void)
{
	pid_t child = 0;

	switch (operation) {
	case FORK:
		child = fork_or_die();
		if (!child)
			_exit(0);
		break;
	case MPROTECT:
		/* It stays writable, for the racer. */
		need(!mprotect(region, SIZE, RW | PROT_EXEC));
		break;
	case MREMAP:
		/* The old range stays, empty, for the racer. */
		region = mremap(region, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
				AWAY);
		need(region != MAP_FAILED);
		break;
	case MUNMAP:
		need(!munmap(region, SIZE));
		region = map_at(HOME, PAGES, RW, MAP_SHARED, fd, 0);
		break;
	case ZAP:
		need(!madvise(region, SIZE, MADV_DONTNEED));
		break;
	}
	return child;
}

/* A write that came after the move went to a new page at the old address. */
static void collect_late_writes(void)
{
	for (size_t i = 1; memory == LAZYFREE && i < PAGES; i += 2)
		if (peek((void *)HOME, i))
			poke(region, i, peek((void *)HOME, i));
	need(!munmap((void *)HOME, SIZE));
}

static void use_and_operate(bool racing)
{
	static struct race race = { .pages = PAGES, .use = use_if_odd };
	pid_t child;

	if (racing)
		begin_race(&race);
	else
		for (size_t i = 0; i < PAGES; i++)
			use_if_odd(i);
	child = operate();
	if (racing)
		end_race(&race);
	if (child)
		expect_success(child);
	if (operation == MREMAP)
		collect_late_writes();
}

/* The checks return how many pages the kernel took for unused. */
static size_t check_accessed(void)
{
	FILE *smaps = fopen("/proc/self/smaps", "r");
	unsigned long start, end, kib = 0;
	bool found = false;
	char line[256];

	need(smaps);
	while (fgets(line, sizeof(line), smaps)) {
		if (sscanf(line, "%lx-%lx", &start, &end) == 2)
			found = start == (uintptr_t)region;
		else if (found && sscanf(line, "Referenced: %lu", &kib) == 1)
			break;
	}
	fclose(smaps);
	expect(kib * 1024 >= SIZE / 2, "round %lu: %lu KiB were read, but %lu KiB are referenced",
	       round_number, SIZE / 2048, kib);
	return PAGES - kib * 1024 / PAGE;
}

static size_t check_dirty(void)
{
	unsigned char resident[PAGES];
	size_t dropped = 0;

	if (memory == DISK_FILE)
		need(!fdatasync(fd));
	/* Reclaim drops what it believes clean, but reaches only mapped pages. */
	if (fd >= 0)
		read_all();
	need(!madvise(region, SIZE, MADV_PAGEOUT));
	need(!mincore(region, SIZE, resident));
	for (size_t i = 0; i < PAGES; i += 2) {
		dropped += !(resident[i] & 1);
		expect(peek(region, i + 1) == pattern(round_number, i + 1),
		       "round %lu: the write to page %zu was lost", round_number, i + 1);
	}
	return dropped;
}

int main(int argc, char **argv)
{
	unsigned long rounds = rounds_argument(argc, argv);
	size_t unused = 0;

	if (argc != 4)
		errx(2, "usage: fastpath_bits MEMORY OPERATION ROUNDS");
	memory = choose(memories, argv[1]);
	operation = choose(operations, argv[2]);
	run_on(0);

	for (round_number = 1; round_number <= rounds; round_number++) {
		/* The racer can't follow a region that goes, and a late read leaves no trace. */
		bool race = round_number > 1 && operation != MUNMAP &&
			    (operation != MREMAP || memory != ACCESSED);

		prepare();
		use_and_operate(race);
		unused += memory == ACCESSED ? check_accessed() : check_dirty();
		need(!munmap(region, SIZE));
		if (fd >= 0)
			close(fd);
	}
	expect(unused >= rounds * PAGES / 4,
	       "only %zu of %lu unused pages were taken for unused: bits are set without cause",
	       unused, rounds * PAGES / 2);
	return 0;
}
