// SPDX-License-Identifier: GPL-2.0-only
/*
 * A first touch that continues a run of written pages populates the next ones
 * too. They must be zero, replace nothing but the zero page, and go only to a
 * process that is likely to use them and can afford them.
 */
#include "runs.h"

static bool chosen[PAGES];

static void read_in_order(void)
{
	for (size_t i = 0; i < PAGES; i++)
		check_page(i, 0);
}

static void print_faults(bool read_each)
{
	long before = faults();

	for (size_t i = 0; i < PAGES; i++) {
		if (read_each)
			check_page(i, 0);
		write_newer(i);
	}
	printf("%ld\n", faults() - before);
	check_pages(0, PAGES, newer);
}

static void count(void)
{
	print_faults(false);
}

static void count_reading_each(void)
{
	print_faults(true);
}

static void count_after_reading(void)
{
	read_in_order();
	print_faults(false);
}

/* Stock gives a process a page for each one that it has written. */
static void check_resident(size_t written, size_t spare)
{
	size_t resident = count_pages(region, PAGES, OWN_PAGE);

	check(resident >= written && resident <= written + spare,
	      "%zu pages are resident, for %zu written", resident, written);
}

static void start_again(void)
{
	advise(0, PAGES, MADV_DONTNEED);
}

/* Write the first @run pages of every @period, and return their number. */
static size_t write_runs(size_t run, size_t period)
{
	size_t written = 0;

	start_again();
	for (size_t i = 0; i < PAGES; i++) {
		if (i % period < run) {
			write_newer(i);
			written++;
		}
	}
	return written;
}

static void sparse(void)
{
	size_t written;

	check_resident(write_runs(1, 2), 0);
	check_resident(write_runs(1, 8), 0);
	check_resident(write_runs(8, 12), 0);

	/* A read straight after a run is taken for its next page, so leave a gap. */
	written = write_runs(RUN, PAGES);
	advise(RUN, PAGES - RUN, MADV_DONTNEED);
	for (size_t i = RUN + 1; i < PAGES; i++)
		check_page(i, 0);
	check_resident(written, 0);

	start_again();
	for (size_t i = PAGES - RUN; i > RUN; i--)
		write_newer(i - 1);
	check_resident(PAGES - 2 * RUN, 0);
}

static void at_random(void)
{
	size_t written = 0;

	memset(chosen, 0, sizeof(chosen));
	while (written < PAGES / 4) {
		size_t page = random() % PAGES;

		written += !chosen[page];
		chosen[page] = true;
		write_newer(page);
	}
	check_resident(written, 0);
}

/* However long the runs are, at most a fifth of the pages is wasted. */
static void waste(void)
{
	for (size_t run = 9; run < RUN; run += 1 + run / 8) {
		size_t written = write_runs(run, run + 16);

		check_resident(written, written / 4);
	}
}

static void gets_no_more(void)
{
	/* Of two runs that differ by one page, at most one ends where a batch does. */
	write_in_order(0, RUN, newer);
	check_resident(RUN, 0);
	write_newer(RUN);
	check_resident(RUN + 1, 0);
}

static void no_huge_pages(void)
{
	need(!madvise(WHOLE, WHOLE_SIZE, MADV_NOHUGEPAGE));
	gets_no_more();
}

static void advised_random(void)
{
	need(!madvise(WHOLE, WHOLE_SIZE, MADV_RANDOM));
	gets_no_more();
}

static void thp_disabled(void)
{
	need(!prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
	gets_no_more();
}

static void small_mapping(void)
{
	need(!munmap(WHOLE, region - WHOLE) && !munmap(page_at(PAGES), PAGE));
	gets_no_more();
}

static void locked_on_fault(void)
{
	need(!mlock2(WHOLE, WHOLE_SIZE, MLOCK_ONFAULT));
	gets_no_more();
}

/* Pages that were populated before tracking began are tracked, and none are added meanwhile. */
static void soft_dirty(void)
{
	size_t start = RUN + random() % 16, end = start + RUN;

	write_in_order(0, start, older);
	clear_soft_dirty();
	write_in_order(start, end, newer);
	for (size_t i = 0; i < PAGES; i++)
		check_soft_dirty(i, i >= start && i < end);
}

static void watched_missing(void)
{
	int fd;

	write_in_order(0, RUN, older);
	advise(RUN, PAGES - RUN, MADV_DONTNEED);
	fd = watch(UFFDIO_REGISTER_MODE_MISSING);
	for (size_t i = 0; i < PAGES; i++)
		chosen[i] = i >= RUN;
	check_watched(chosen);
	close(fd);
}

/* Here the watched entries map the zero page. */
static void watched_writes(void)
{
	int fd = watch(UFFDIO_REGISTER_MODE_WP);

	read_in_order();
	for (size_t i = 0; i < PAGES; i++) {
		chosen[i] = random() % 24 == 0;
		if (chosen[i])
			watch_writes(fd, i);
	}
	check_watched(chosen);
	close(fd);
}

/* The next mapping can't be accessed. This one stays large enough for a huge page. */
static void bounds(void)
{
	size_t end = 2 * RUN + random() % RUN;

	need(!mprotect(page_at(end), (PAGES - end) * PAGE, PROT_NONE));
	write_in_order(0, end, newer);
	check(!succeeds(write_newer, end), "page %zu is beyond the mapping", end);
}

enum state { UNTOUCHED, ZERO_PAGE, WRITTEN, SWAPPED, LAZYFREE, STATES };

/* Runs meet every kind of entry. Afterwards, reclaim must know all of them as written. */
static void mixed(void)
{
	static const int advice[STATES] = { [SWAPPED] = MADV_PAGEOUT, [LAZYFREE] = MADV_FREE };
	uint64_t expected[PAGES] = {};

	/* From the top down, so that nothing is populated ahead yet. */
	for (size_t end = PAGES, first; end; end = first) {
		enum state state = random() % 2 ? random() % STATES : random() % 2;
		size_t pages = 1 + random() % (state < WRITTEN ? 24 : 3);

		first = end > pages ? end - pages : 0;
		for (size_t i = end; state && i-- > first;) {
			expected[i] = state == ZERO_PAGE ? 0 : older(i);
			if (expected[i])
				poke(region, i, expected[i]);
			check_page(i, expected[i]);
		}
		if (advice[state])
			advise(first, end - first, advice[state]);
	}

	for (size_t i = 0; i < PAGES; i++) {
		if (round_number % 2)
			check_page(i, expected[i]);
		poke(region + 8, i, newer(i));
		check_page(i, expected[i]);
	}
	advise(0, PAGES, MADV_PAGEOUT);
	for (size_t i = 0; i < PAGES; i++)
		check(peek(region + 8, i) == newer(i), "a write to page %zu was lost", i);
}

/* Pages ahead are zero throughout, though the ones just freed were not. */
static void zeroed(void)
{
	static const char zeros[PAGE];

	memset(region, 0xa5, SIZE);
	start_again();
	for (size_t i = 0; i < PAGES; i++) {
		check(!memcmp(page_at(i), zeros, PAGE), "fresh page %zu is not zero", i);
		write_newer(i);
	}
}

/* A child shares the pages that its parent got ahead, and keeps them as they were. */
static void living_child(void)
{
	size_t end = RUN + random() % RUN;
	int ends[2];
	pid_t child;
	char byte;

	write_in_order(0, end, older);
	need(!pipe(ends));
	child = fork_or_die();
	close(ends[!child]);
	if (!child) {
		need(!read(ends[0], &byte, 1));
		for (size_t i = 0; i < PAGES; i++)
			check_page(i, i < end ? older(i) : 0);
		_exit(0);
	}
	write_in_order(0, PAGES, newer);
	close(ends[1]);
	expect_success(child);
}

/* Pinning populates ahead too, and a device's write leaves the entries clean. */
static void pinned(void)
{
	int file = patterned_file(PAGES);

	need(!fdatasync(file) && !fcntl(file, F_SETFL, O_DIRECT));
	if (round_number % 2)
		read_in_order();
	need(pread(file, region, SIZE, 0) == SIZE);
	close(file);
	advise(0, PAGES, MADV_PAGEOUT);
	for (size_t i = 0; i < PAGES; i++)
		check_page(i, pattern(0, i));
}

static void write_second_words(void)
{
	other_step = 1;
	await(&own_step, 1);
	for (size_t i = 0; i < PAGES; i++)
		poke(region + 8, i, older(i));
}

/* Two threads go through the same pages, fresh ones or zero pages. */
static void race(void)
{
	pthread_t thread = start_other(write_second_words);

	if (round_number % 2 == 0)
		read_in_order();
	await(&other_step, 1);
	own_step = 1;
	write_in_order(0, PAGES, newer);
	need(!pthread_join(thread, NULL));
	for (size_t i = 0; i < PAGES; i++)
		check(peek(region, i) == newer(i) && peek(region + 8, i) == older(i),
		      "a write to page %zu was lost", i);
}

/* It takes no fault, so it keeps the zero page in its TLB for the next few addresses. */
static void follow_the_writer(void)
{
	for (size_t i = 0; i < RUN; i++) {
		for (size_t ahead = 0; ahead < 4; ahead++)
			peek(region, i + ahead);
		other_step = i + 1;
		await(&own_step, i + 1);
		check(peek(region, i) == newer(i), "a stale TLB entry hides page %zu", i);
	}
}

static void stale(void)
{
	pthread_t thread;

	read_in_order();
	thread = start_other(follow_the_writer);
	for (size_t i = 0; i < RUN; i++) {
		await(&other_step, i + 1);
		write_newer(i);
		own_step = i + 1;
	}
	need(!pthread_join(thread, NULL));
}

/* Keep one MiB more with each round, in the runs that waste the most. */
static void hoard(void)
{
	const size_t run = 9, period = 11;
	void *const heap = (void *)(2 * ALIGNED);
	static size_t next;

	map_plain(heap + (round_number - 1) * PTE_SPAN, PTE_SPAN);
	for (size_t written = 0; written < MIB / PAGE; next++) {
		if (next % period < run) {
			poke(heap, next, 1);
			written++;
		}
	}
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "count", count },
		{ "count-reading-each", count_reading_each },
		{ "count-after-reading", count_after_reading },
		{ "sparse", sparse },
		{ "random", at_random },
		{ "waste", waste },
		{ "no-huge-pages", no_huge_pages },
		{ "advised-random", advised_random },
		{ "thp-disabled", thp_disabled },
		{ "small", small_mapping },
		{ "locked-on-fault", locked_on_fault },
		{ "soft-dirty", soft_dirty },
		{ "userfaultfd-missing", watched_missing },
		{ "userfaultfd-writes", watched_writes },
		{ "bounds", bounds },
		{ "mixed", mixed },
		{ "zeroed", zeroed },
		{ "child", living_child },
		{ "pinned", pinned },
		{ "race", race },
		{ "stale", stale },
		{ "hoard", hoard },
		{}
	};

	return run_case(argc, argv, cases);
}
