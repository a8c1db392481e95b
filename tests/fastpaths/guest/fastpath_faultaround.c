// SPDX-License-Identifier: GPL-2.0-only
/*
 * Fault-around maps the right pages, with the right rights, and no others.
 *
 * Windows of a file are mapped at changing offsets near a table boundary, with
 * gaps in the page cache and private copies in the way. Then two threads fault
 * while one also zaps, which catches entries written after the table's lock has
 * gone: both threads map the page, and the kernel reports a bad count at exit.
 */
#include "fastpath.h"

#define FILE_PAGES	128UL
#define WINDOW		48UL
#define BOUNDARY	(1UL << 40)

static int file, pagemap;
static atomic_bool stop;
static atomic_ulong rounds_zapped;

static bool present(const void *base, long page)
{
	uint64_t entry;

	need(pread(pagemap, &entry, 8, ((uintptr_t)base / PAGE + page) * 8) == 8);
	return entry >> 63;
}

static void expect_file_page(const void *p, size_t page, size_t first)
{
	expect(peek(p, page) == pattern(0, first + page),
	       "page %zu of a mapping at offset %zu holds %#lx", page, first, peek(p, page));
}

/* Returns how many pages came with the first fault. */
static size_t check_window(unsigned long round)
{
	size_t first = random() % (FILE_PAGES - WINDOW), copied = random() % WINDOW, around = 0;
	size_t touched = (copied + 1) % WINDOW;
	bool private = round % 2;
	void *p;

	need(!posix_fadvise(file, (first + random() % WINDOW) * PAGE, PAGE, POSIX_FADV_DONTNEED));
	p = map_at(BOUNDARY - random() % WINDOW * PAGE, WINDOW, private ? RW : PROT_READ,
		   private ? MAP_PRIVATE : MAP_SHARED, file, first);
	if (private)
		poke(p, copied, pattern(round, copied));

	expect_file_page(p, touched, first);
	for (size_t i = 0; i < WINDOW; i++)
		around += i != touched && i != copied && present(p, i);

	for (size_t i = 0; i < WINDOW; i++) {
		if (private && i == copied)
			expect(peek(p, i) == pattern(round, i), "a private copy was replaced");
		else
			expect_file_page(p, i, first);
		/* A write that gets through shows in a later round as a wrong file page. */
		if (private)
			poke(p, i, 0);
		else if (i % 8 == round / 2 % 8)
			expect(signal_from(p, i, true) == SIGSEGV, "page %zu is writable", i);
	}
	expect(!present(p, -1) && !present(p, WINDOW), "a page outside the mapping is present");
	need(!munmap(p, WINDOW * PAGE));
	return around;
}

static void *zap(void *p)
{
	run_on(1);
	while (!stop) {
		need(!madvise(p, FILE_PAGES * PAGE, MADV_DONTNEED));
		for (size_t i = 0; i < FILE_PAGES; i++)
			expect_file_page(p, i, 0);
		rounds_zapped++;
	}
	return NULL;
}

static void check_race_and_truncation(unsigned long rounds)
{
	void *p = map_at(BOUNDARY - WINDOW * PAGE, FILE_PAGES, PROT_READ, MAP_SHARED, file, 0);
	size_t kept = WINDOW + 5;
	pthread_t zapper;

	run_on(0);
	need(!pthread_create(&zapper, NULL, zap, p));
	while (rounds_zapped < rounds)
		expect_file_page(p, random() % FILE_PAGES, 0);
	stop = true;
	pthread_join(zapper, NULL);

	need(!ftruncate(file, kept * PAGE));
	need(!madvise(p, kept * PAGE, MADV_DONTNEED));
	for (size_t i = 0; i < kept; i++)
		expect_file_page(p, i, 0);
	for (size_t i = kept; i < FILE_PAGES; i++)
		expect(signal_from(p, i, false) == SIGBUS, "page %zu is beyond the end, yet mapped", i);
}

int main(int argc, char **argv)
{
	unsigned long rounds = rounds_argument(argc, argv);
	size_t around = 0;

	file = patterned_file(FILE_PAGES);
	need(!fdatasync(file));
	pagemap = open("/proc/self/pagemap", O_RDONLY);

	for (unsigned long round = 1; round <= rounds; round++)
		around += check_window(round);
	expect(around >= rounds, "%lu faults brought only %zu more pages", rounds, around);
	check_race_and_truncation(rounds);
	return 0;
}
