// SPDX-License-Identifier: GPL-2.0-only
/*
 * A parent that writes in order after a fork has the next pages made writable
 * too. Those must be its own, and nobody may be waiting for their faults.
 */
#include "runs.h"

#include <sys/socket.h>
#include <sys/uio.h>

static bool chosen[PAGES];

/* Leave the region as a parent finds it once its child has gone. */
static void fork_and_wait(void)
{
	pid_t child = fork_or_die();

	if (!child)
		_exit(0);
	expect_success(child);
}

static void print_faults(size_t stride)
{
	long before;

	write_in_order(0, PAGES, older);
	fork_and_wait();
	before = faults();
	for (size_t i = 0; i < PAGES; i += stride)
		write_newer(i);
	printf("%ld\n", faults() - before);
	for (size_t i = 0; i < PAGES; i++)
		check_page(i, i % stride ? older(i) : newer(i));
}

static void count(void)
{
	print_faults(1);
}

static void count_sparse(void)
{
	print_faults(2);
}

/* The child leaves some stretches to its parent, so runs begin before pages that it shares. */
static void drop_the_unchosen(void)
{
	for (size_t i = 0, end; i < PAGES; i = end) {
		for (end = i; end < PAGES && chosen[end] == chosen[i]; end++)
			;
		if (!chosen[i])
			advise(i, end - i, MADV_DONTNEED);
	}
}

static void living_child(void)
{
	char byte = 0;
	int ends[2];
	pid_t child;

	write_in_order(0, PAGES, older);
	choose_stretches(chosen, 12);
	need(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	child = fork_or_die();
	close(ends[!child]);
	if (!child) {
		drop_the_unchosen();
		need(write(ends[0], &byte, 1) == 1 && !read(ends[0], &byte, 1));
		for (size_t i = 0; i < PAGES; i++)
			check(!chosen[i] || peek(region, i) == older(i),
			      "the child's page %zu has changed", i);
		_exit(0);
	}
	need(read(ends[1], &byte, 1) == 1);
	write_in_order(0, PAGES, newer);
	close(ends[1]);
	expect_success(child);
	check_pages(0, PAGES, newer);
}

/* The child has gone, but a pipe still holds some of its pages. */
static void pinned(void)
{
	uint64_t page[PAGE / sizeof(uint64_t)];
	int ends[2];
	pid_t child;

	write_in_order(0, PAGES, older);
	choose_stretches(chosen, 12);
	need(!pipe(ends) && fcntl(ends[0], F_SETPIPE_SZ, SIZE) > 0);
	child = fork_or_die();
	if (!child) {
		for (size_t i = 0; i < PAGES; i++) {
			struct iovec one = { page_at(i), PAGE };

			need(!chosen[i] || vmsplice(ends[1], &one, 1, 0) == PAGE);
		}
		_exit(0);
	}
	expect_success(child);

	write_in_order(0, PAGES, newer);
	for (size_t i = 0; i < PAGES; i++) {
		if (!chosen[i])
			continue;
		need(read(ends[0], page, PAGE) == PAGE);
		check(page[0] == older(i), "the pipe's page %zu has changed", i);
	}
	close(ends[0]);
	close(ends[1]);
}

/* A run ends among pages that were freed lazily. Reclaim takes only those that it didn't reach. */
static void lazyfree(void)
{
	size_t end = RUN + random() % RUN, kept = 0;

	write_in_order(0, PAGES, older);
	advise(RUN, PAGES - RUN, MADV_FREE);
	fork_and_wait();
	write_in_order(0, end, newer);
	advise(RUN, PAGES - RUN, MADV_PAGEOUT);

	check_pages(0, end, newer);
	for (size_t i = end; i < PAGES; i++)
		kept += !!peek(region, i);
	check(!kept, "%zu pages that were freed lazily stay", kept);
}

static void soft_dirty(void)
{
	size_t end = RUN + random() % RUN;

	write_in_order(0, PAGES, older);
	fork_and_wait();
	clear_soft_dirty();
	write_in_order(0, end, newer);
	for (size_t i = 0; i < PAGES; i++)
		check_soft_dirty(i, i < end);
}

static void userfaultfd(void)
{
	int fd = watch(UFFDIO_REGISTER_MODE_WP);

	write_in_order(0, PAGES, older);
	fork_and_wait();
	for (size_t i = 0; i < PAGES; i++) {
		chosen[i] = random() % 16 == 0;
		if (chosen[i])
			watch_writes(fd, i);
	}
	check_watched(chosen);
	close(fd);
}

/* The next mapping is read-only, and its pages are just as dirty and as much the parent's. */
static void bounds(void)
{
	size_t end = RUN + random() % RUN;

	write_in_order(0, PAGES, older);
	need(!mprotect(page_at(end), (PAGES - end) * PAGE, PROT_READ));
	fork_and_wait();
	write_in_order(0, end, newer);
	check(!succeeds(write_newer, end), "page %zu is beyond the mapping", end);
	check_pages(end, PAGES, older);
}

/* Each thread counts its passes in a word of its own, in every page. */
static void count_a_pass(size_t word, uint64_t pass)
{
	for (size_t i = 0; i < PAGES; i++) {
		check(peek(region + 8 * word, i) == pass, "a write to page %zu was lost", i);
		poke(region + 8 * word, i, pass + 1);
	}
}

static void keep_passing(void)
{
	for (uint64_t pass = 0; !own_step; pass++) {
		count_a_pass(1, pass);
		other_step = 1;
	}
}

static void stay_unchanged(void)
{
	uint64_t seen[PAGES];

	for (size_t i = 0; i < PAGES; i++)
		seen[i] = peek(region, i) + peek(region + 8, i);
	drop_the_unchosen();
	usleep(20000);
	for (size_t i = 0; i < PAGES; i++)
		check(!chosen[i] || peek(region, i) + peek(region + 8, i) == seen[i],
		      "the child's page %zu has changed", i);
}

/* Two threads write in order, while children come, give pages up, and go. */
static void race(void)
{
	pthread_t thread = start_other(keep_passing);

	await(&other_step, 1);
	for (uint64_t pass = 0; pass < 8; pass++) {
		pid_t child;

		choose_stretches(chosen, 24);
		child = fork_or_die();
		if (!child) {
			if (pass % 2)
				stay_unchanged();
			_exit(0);
		}
		if (pass % 4 < 2)
			usleep(5000);
		count_a_pass(0, pass);
		expect_success(child);
	}
	own_step = 1;
	need(!pthread_join(thread, NULL));
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "count", count },
		{ "count-sparse", count_sparse },
		{ "child", living_child },
		{ "pinned", pinned },
		{ "lazyfree", lazyfree },
		{ "soft-dirty", soft_dirty },
		{ "userfaultfd", userfaultfd },
		{ "bounds", bounds },
		{ "race", race },
		{}
	};

	return run_case(argc, argv, cases);
}
