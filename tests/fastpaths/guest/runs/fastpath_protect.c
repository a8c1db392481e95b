// SPDX-License-Identifier: GPL-2.0-only
/*
 * mprotect() takes write access away in one early step, edits raw entries, and
 * skips those that stay the same. Each page must end up as it was asked for, on
 * every CPU, and keep the bits that record its writes.
 */
#include "runs.h"

#include "fastpath_race.h"

#define TRACING_ON	"/sys/kernel/tracing/tracing_on"
/* Where in each page there is an instruction to call. */
#define CODE		64
#define RET		0xc3

static bool chosen[PAGES];

static void protect(size_t first, size_t pages, int prot)
{
	need(!mprotect(page_at(first), pages * PAGE, prot));
}

/* For a test that reads the trace. */
static void traced(void)
{
	write_in_order(0, PAGES, older);
	write_file(TRACING_ON, "1");
	protect(0, PAGES, PROT_READ);
	write_file(TRACING_ON, "0");
	check(!succeeds(write_newer, PAGES - 1), "the last page can be written");
}

static void read_page(size_t page)
{
	peek(region, page);
}

static void call_page(size_t page)
{
	((void (*)(void))(page_at(page) + CODE))();
}

static void check_access(size_t page, int prot)
{
	check(succeeds(read_page, page) == !!prot &&
	      succeeds(write_newer, page) == !!(prot & PROT_WRITE) &&
	      succeeds(call_page, page) == !!(prot & PROT_EXEC),
	      "page %zu doesn't have protection %d", page, prot);
}

/* Random changes that overlap, tried at and beside the ends of each. */
static void changes(void)
{
	static const int choices[] = {
		PROT_NONE, PROT_READ, PROT_READ, RW, RW, RW, PROT_READ | PROT_EXEC, RW | PROT_EXEC
	};
	int prots[PAGES];

	if (round_number % 2 == 0) {
		need(!munmap(region, SIZE));
		map_anonymous(HOME, PAGES, MAP_SHARED);
	}
	for (size_t i = 0; i < PAGES; i++) {
		poke(region + CODE, i, RET);
		prots[i] = RW;
	}

	for (int step = 0; step < 24; step++) {
		size_t first = 1 + random() % (PAGES - 2), end = first + 1 + random() % 80;
		int prot = choices[random() % ARRAY_SIZE(choices)];

		end = end < PAGES ? end : PAGES - 1;
		protect(first, end - first, prot);
		for (size_t i = first; i < end; i++)
			prots[i] = prot;
		check_access(first - 1, prots[first - 1]);
		check_access(first, prot);
		check_access((first + end) / 2, prot);
		check_access(end - 1, prot);
		check_access(end, prots[end]);
	}
}

static void there_and_back(void)
{
	protect(0, PAGES, PROT_READ);
	protect(0, PAGES, RW);
}

static void soft_dirty(void)
{
	choose_stretches(chosen, 8);
	write_in_order(0, PAGES, older);
	clear_soft_dirty();
	for (size_t i = 0; i < PAGES; i++)
		if (!chosen[i])
			write_newer(i);
	there_and_back();
	for (size_t i = 0; i < PAGES; i++)
		check_soft_dirty(i, !chosen[i]);
	write_in_order(0, PAGES, newer);
	for (size_t i = 0; i < PAGES; i++)
		check_soft_dirty(i, true);
}

static void userfaultfd(void)
{
	int fd = watch(UFFDIO_REGISTER_MODE_WP);

	write_in_order(0, PAGES, older);
	for (size_t i = 0; i < PAGES; i++) {
		chosen[i] = random() % 16 == 0;
		if (chosen[i])
			watch_writes(fd, i);
	}
	there_and_back();
	check_watched(chosen);
	close(fd);
}

static void write_before_and_after(void)
{
	size_t page = random() % PAGES;

	write_newer(page);
	other_step = 1;
	await(&own_step, 1);
	check(!succeeds(write_newer, page), "a stale TLB entry lets page %zu be written", page);
}

/* Once the call has returned, no CPU can write. */
static void stale(void)
{
	pthread_t thread;

	write_in_order(0, PAGES, older);
	thread = start_other(write_before_and_after);
	await(&other_step, 1);
	protect(0, PAGES, PROT_READ);
	own_step = 1;
	need(!pthread_join(thread, NULL));
}

/* A fault waits for the call's end, so one is enough. */
static void write_until_refused(size_t page)
{
	chosen[page] = (page == PAGES - 1 || chosen[page + 1]) && succeeds(write_newer, page);
}

/* A write that gets in before the protection makes its page dirty, so reclaim keeps it. */
static void race(void)
{
	static struct race race = { .pages = PAGES, .use = write_until_refused };

	write_in_order(0, PAGES, older);
	advise(0, PAGES, MADV_FREE);
	begin_race(&race);
	protect(0, PAGES, PROT_READ);
	end_race(&race);

	advise(0, PAGES, MADV_PAGEOUT);
	for (size_t i = 0; i < PAGES; i++)
		check(!chosen[i] || peek(region, i) == newer(i), "a write to page %zu was lost", i);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "traced", traced },
		{ "changes", changes },
		{ "soft-dirty", soft_dirty },
		{ "userfaultfd", userfaultfd },
		{ "stale", stale },
		{ "race", race },
		{}
	};

	return run_case(argc, argv, cases);
}
