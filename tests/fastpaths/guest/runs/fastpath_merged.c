// SPDX-License-Identifier: GPL-2.0-only
/*
 * Runs of writes meet pages that KSM has merged, which belong to others too.
 * KSM's scanner must be running, with use_zero_pages set.
 */
#include "runs.h"

static bool chosen[PAGES];

static size_t ksm_count(const char *name)
{
	FILE *file = fopen("/proc/self/ksm_stat", "r");
	char word[64];

	need(file);
	do
		need(fscanf(file, "%63s", word) == 1);
	while (strcmp(word, name));
	need(fscanf(file, "%63s", word) == 1);
	fclose(file);
	return atol(word);
}

/* Give the chosen pages the same @content, and wait until KSM counts them under @name. */
static void merge(uint64_t content, const char *name)
{
	size_t pages = 0;

	choose_stretches(chosen, 24);
	for (size_t i = 0; i < PAGES; i++) {
		poke(region, i, chosen[i] ? content : older(i));
		pages += chosen[i];
	}
	need(!madvise(WHOLE, WHOLE_SIZE, MADV_MERGEABLE));
	while (ksm_count(name) < pages)
		usleep(20000);
}

/* A write that reached the merged page would show in the next one. */
static void write_and_check(uint64_t content)
{
	for (size_t i = 0; i < PAGES; i++) {
		check_page(i, chosen[i] ? content : older(i));
		write_newer(i);
	}
	check_pages(0, PAGES, newer);
}

static void after_a_fork(void)
{
	pid_t child;

	merge(older(PAGES), "ksm_merging_pages");
	child = fork_or_die();
	if (!child)
		_exit(0);
	expect_success(child);
	write_and_check(older(PAGES));
}

/* KSM keeps count of the zero pages that it has put in, so has to see each one go. */
static void zero_pages(void)
{
	merge(0, "ksm_zero_pages");
	write_and_check(0);
	/* KSM may also have merged pages that were populated beyond the region. */
	need(!madvise(WHOLE, WHOLE_SIZE, MADV_DONTNEED));
	check(!ksm_count("ksm_zero_pages"), "KSM still counts zero pages");
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "fork", after_a_fork },
		{ "zero", zero_pages },
		{}
	};

	return run_case(argc, argv, cases);
}
