// SPDX-License-Identifier: GPL-2.0-only
/*
 * Fork runs in lazy MMU mode, so an entry that it sets is only queued. These
 * are the two places where it goes on to use one.
 *
 *   queued exclusive ROUNDS   fork with pages that test_hmm's device holds
 *   queued swapped ROUNDS     fork until a swap entry's count needs memory
 */
#include "fastpath.h"

#include <sys/ioctl.h>

#define PAGES		8
#define CHILDREN	40

struct dmirror_command {
	uint64_t address, copy, pages, copied, faults;
};

#define DMIRROR_EXCLUSIVE	_IOWR('H', 5, struct dmirror_command)

static void fill(void *area, int round)
{
	for (size_t page = 0; page < PAGES; page++)
		poke(area, page, pattern(round, page));
}

static void verify(const void *area, int round, const char *who)
{
	for (size_t page = 0; page < PAGES; page++)
		expect(peek(area, page) == pattern(round, page), "%s has the wrong page %zu", who, page);
}

/* The children look only after the parent has written again. */
static void share(void *area, int round, int count)
{
	pid_t children[CHILDREN];
	int gate[2];
	char none;

	need(!pipe(gate));
	for (int i = 0; i < count; i++) {
		children[i] = fork_or_die();
		if (children[i])
			continue;
		close(gate[1]);
		need(!read(gate[0], &none, 1));
		verify(area, round, "a child");
		_exit(0);
	}
	fill(area, round + 1);
	close(gate[0]);
	close(gate[1]);
	for (int i = 0; i < count; i++)
		expect_success(children[i]);
	verify(area, round + 1, "the parent");
}

static void give_to_device(int device, void *area)
{
	static char copy[PAGES * PAGE];
	struct dmirror_command command = { (uintptr_t)area, (uintptr_t)copy, PAGES };

	need(!ioctl(device, DMIRROR_EXCLUSIVE, &command) && command.copied == PAGES);
}

static void swap_out(void *area)
{
	need(!madvise(area, PAGES * PAGE, MADV_PAGEOUT));
	need(count_pages(area, 1, 1ULL << 62));	/* swapped */
}

int main(int argc, char **argv)
{
	unsigned long rounds = rounds_argument(argc, argv);
	bool exclusive = !strcmp(argv[1], "exclusive");
	int device = exclusive ? open("/dev/hmm_dmirror0", O_RDWR) : 0;

	need(device >= 0);
	run_on(0);	/* MADV_PAGEOUT misses a page on another CPU's list */
	for (int round = 0; round < rounds; round++) {
		void *area = map_anonymous(0, PAGES, MAP_PRIVATE);

		fill(area, round);
		if (exclusive)
			give_to_device(device, area);
		else
			swap_out(area);
		share(area, round, exclusive ? 1 : CHILDREN);
		munmap(area, PAGES * PAGE);
	}
	return 0;
}
