// SPDX-License-Identifier: GPL-2.0-only
/*
 * Soft-dirty tracking reports every page that can have changed, after a fork:
 *
 *	fastpath_tracked ROUNDS
 *
 * Some pages are pinned, so that a device could write them at any time. The
 * kernel knows those by their being writable, and keeps reporting them. Their
 * neighbours are reported once they are written or moved, and not before.
 */
#include "fastpath.h"

#include <linux/io_uring.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#define PAGES		48UL
#define SOFT_DIRTY	(1ULL << 55)

static bool pinned[PAGES];

static bool reported(const void *base, size_t page)
{
	int pagemap = open("/proc/self/pagemap", O_RDONLY);
	uint64_t entry;

	need(pread(pagemap, &entry, 8, ((uintptr_t)base / PAGE + page) * 8) == 8);
	close(pagemap);
	return entry & SOFT_DIRTY;
}

static void start_tracking(void)
{
	int control = open("/proc/self/clear_refs", O_WRONLY);

	need(write(control, "4", 1) == 1);
	close(control);
}

/* Pin a third of the pages, as the buffers of a new io_uring, which is returned. */
static int pin_some(void *base)
{
	struct io_uring_params parameters = {};
	int ring = syscall(SYS_io_uring_setup, 1, &parameters);
	struct iovec buffers[PAGES];
	size_t count = 0;

	for (size_t i = 0; i < PAGES; i++) {
		pinned[i] = i == PAGES / 2 || random() % 3 == 0;
		if (pinned[i])
			buffers[count++] = (struct iovec) { base + i * PAGE, PAGE };
	}
	need(!syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, buffers, count));
	return ring;
}

/* The child keeps the pages shared until the pipe is closed, and then checks its own. */
static pid_t fork_a_reader(void *base, unsigned long round, int *pipe_end)
{
	int ends[2];
	pid_t child;
	char byte;

	need(!pipe(ends));
	child = fork_or_die();
	*pipe_end = ends[1];
	close(ends[!child]);
	if (child)
		return child;

	need(!read(ends[0], &byte, 1));
	for (size_t i = 0; i < PAGES; i++)
		expect(peek(base, i) == pattern(round, i), "the child's page %zu has changed", i);
	_exit(0);
}

static void check_round(unsigned long round)
{
	void *base = map_anonymous(0, PAGES, MAP_PRIVATE);
	void *moved = map_anonymous(0, PAGES, MAP_SHARED);
	int ring, pipe_end;
	pid_t child;

	for (size_t i = 0; i < PAGES; i++)
		poke(base, i, pattern(round, i));
	ring = pin_some(base);
	child = fork_a_reader(base, round, &pipe_end);

	start_tracking();
	for (size_t i = round % 2; i < PAGES; i += 2)
		poke(base, i, 0);
	for (size_t i = 0; i < PAGES; i++)
		expect(reported(base, i) == (pinned[i] || i % 2 == round % 2),
		       "%s page %zu is %s", pinned[i] ? "pinned" : "ordinary", i,
		       reported(base, i) ? "reported for nothing" : "missed");

	start_tracking();
	need(mremap(base, PAGES * PAGE, PAGES * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, moved) == moved);
	for (size_t i = 0; i < PAGES; i++)
		expect(reported(moved, i), "moved page %zu is missed", i);

	close(pipe_end);
	expect_success(child);
	close(ring);
	need(!munmap(moved, PAGES * PAGE));
}

int main(int argc, char **argv)
{
	for (unsigned long round = rounds_argument(argc, argv); round; round--)
		check_round(round);
	return 0;
}
