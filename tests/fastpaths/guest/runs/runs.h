/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What the programs share that test the paths for runs of pages. Each is called as
 *
 *	PROGRAM CASE ROUNDS
 *
 * and every case passes on stock Linux too.
 */
#ifndef RUNS_H
#define RUNS_H

#include "fastpath.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* The region lies in a mapping of two tables, and crosses from one to the other at every level. */
#define PAGES		256UL
#define SIZE		(PAGES * PAGE)
#define ALIGNED		(1UL << 40)
#define HOME		(ALIGNED - 100 * PAGE)
#define WHOLE		((void *)(ALIGNED - PTE_SPAN))
#define WHOLE_SIZE	(2 * PTE_SPAN)
/* Longer than any run that the kernel asks for. */
#define RUN		70UL

#define SOFT_DIRTY	(1ULL << 55)
#define OWN_PAGE	(1ULL << 56)

static void *const region = (void *)HOME;
static unsigned long round_number;

#define check(condition, format, ...) \
	expect(condition, "round %lu: " format, round_number, ##__VA_ARGS__)

/* Unlike map_anonymous(), this doesn't refuse huge pages, and so pages ahead. */
static inline void map_plain(void *address, size_t size)
{
	need(mmap(address, size, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) ==
	     address);
}

static inline void *page_at(size_t page)
{
	return region + page * PAGE;
}

static inline void advise(size_t first, size_t pages, int advice)
{
	need(!madvise(page_at(first), pages * PAGE, advice));
}

/* A round has two sets of contents. */
static inline uint64_t older(size_t page)
{
	return pattern(2 * round_number, page);
}

static inline uint64_t newer(size_t page)
{
	return pattern(2 * round_number + 1, page);
}

static inline void write_in_order(size_t first, size_t end, uint64_t (*content)(size_t))
{
	for (size_t i = first; i < end; i++)
		poke(region, i, content(i));
}

static inline void check_page(size_t page, uint64_t value)
{
	check(peek(region, page) == value, "page %zu holds %#lx, not %#lx", page,
	      peek(region, page), value);
}

static inline void check_pages(size_t first, size_t end, uint64_t (*content)(size_t))
{
	for (size_t i = first; i < end; i++)
		check_page(i, content(i));
}

/* Mark about half of the region's pages, in stretches of 1 to @longest. */
static inline void choose_stretches(bool *chosen, size_t longest)
{
	bool now = true;

	for (size_t i = 0, left = 0; i < PAGES; i++, left--) {
		if (!left) {
			left = 1 + random() % longest;
			now = !now;
		}
		chosen[i] = now;
	}
}

static inline long faults(void)
{
	struct rusage usage;

	need(!getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_minflt;
}

static inline void write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);

	need(write(fd, text, strlen(text)) == strlen(text));
	close(fd);
}

static inline void clear_soft_dirty(void)
{
	write_file("/proc/self/clear_refs", "4");
}

static inline void check_soft_dirty(size_t page, bool written)
{
	check(count_pages(page_at(page), 1, SOFT_DIRTY) == written, "soft-dirty %s page %zu",
	      written ? "misses" : "reports the unwritten", page);
}

/* Watch the region. A fault that would wait for the descriptor raises SIGBUS instead. */
static inline int watch(uint64_t mode)
{
	struct uffdio_api api = { .api = UFFD_API, .features = UFFD_FEATURE_SIGBUS };
	struct uffdio_register range = { .range = { (uintptr_t)WHOLE, WHOLE_SIZE }, .mode = mode };
	int fd = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

	need(!ioctl(fd, UFFDIO_API, &api) && !ioctl(fd, UFFDIO_REGISTER, &range));
	return fd;
}

static inline void watch_writes(int fd, size_t page)
{
	struct uffdio_writeprotect request = {
		.range = { (uintptr_t)page_at(page), PAGE }, .mode = UFFDIO_WRITEPROTECT_MODE_WP
	};

	need(!ioctl(fd, UFFDIO_WRITEPROTECT, &request));
}

static __thread void *attempt;	/* a sigjmp_buf */

static inline void end_attempt(int number)
{
	if (attempt)
		siglongjmp(attempt, 1);
	signal(number, SIG_DFL);
}

/* Whether @access raises no signal. Unless it does, this never enters the kernel. */
static __attribute__((noipa, unused)) bool succeeds(void (*access)(size_t), size_t page)
{
	sigjmp_buf resume;

	if (sigsetjmp(resume, 0)) {
		attempt = NULL;
		return false;
	}
	attempt = resume;
	access(page);
	attempt = NULL;
	return true;
}

static inline void write_newer(size_t page)
{
	poke(region, page, newer(page));
}

/* Write in order: userfaultfd must stop exactly the writes to @watched pages. */
static inline void check_watched(const bool *watched)
{
	for (size_t i = 0; i < PAGES; i++)
		check(succeeds(write_newer, i) != watched[i], "userfaultfd %s page %zu",
		      watched[i] ? "misses" : "reports the unwatched", i);
}

static atomic_int other_step, own_step;

static inline void *run_other(void *function)
{
	run_on(1);
	((void (*)(void))function)();
	return NULL;
}

/* Call @function on CPU 1. It and the caller can pace each other by the steps. */
static inline pthread_t start_other(void (*function)(void))
{
	pthread_t thread;

	other_step = 0;
	own_step = 0;
	need(!pthread_create(&thread, NULL, run_other, function));
	return thread;
}

/* Wait without entering the kernel, which would empty the TLB. */
static inline void await(atomic_int *step, int number)
{
	while (*step < number)
		;
}

struct test_case {
	const char *name;
	void (*one_round)(void);
};

/* Each round finds the region fresh. */
static inline int run_case(int argc, char **argv, const struct test_case *cases)
{
	struct sigaction action = { .sa_handler = end_attempt, .sa_flags = SA_NODEFER };
	unsigned long rounds = rounds_argument(argc, argv);

	while (cases->name && strcmp(cases->name, argv[1]))
		cases++;
	if (argc != 3 || !cases->name)
		errx(2, "usage: %s CASE ROUNDS", argv[0]);
	need(!sigaction(SIGSEGV, &action, NULL) && !sigaction(SIGBUS, &action, NULL));
	run_on(0);

	for (round_number = 1; round_number <= rounds; round_number++) {
		srandom(round_number);
		map_plain(WHOLE, WHOLE_SIZE);
		cases->one_round();
		need(!munmap(WHOLE, WHOLE_SIZE));
	}
	return 0;
}

#endif
