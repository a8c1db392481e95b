/* SPDX-License-Identifier: GPL-2.0-only */
/* What the loads of the life tests share: a checkable pattern and a progress file. */
#ifndef LIFE_H
#define LIFE_H

#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

#define PAGE		4096UL
#define MIB		(1UL << 20)
#define PTE_SPAN	(2 * MIB)
/* A sweep stays above the watermarks: reclaim would shrink the cache under test. */
#define SWEEP_SPARE	(12 * MIB)

/* Never zero, so that a page which nothing wrote can't pass for data. */
static inline uint64_t pattern(uint64_t seed, size_t word)
{
	return ((seed << 24) + word) * 0x9e3779b97f4a7c15ULL | 1;
}

/* Each run needs its own, or an earlier run's data could hide a lost write. */
static inline uint64_t fresh_seed(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_nsec;
}

static inline unsigned long free_bytes(void)
{
	struct sysinfo info;

	if (sysinfo(&info))
		err(2, "sysinfo");
	return info.freeram * info.mem_unit;
}

static inline void *map_fresh(size_t size, int flags)
{
	void *p = mmap(NULL, size, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	if (p == MAP_FAILED)
		err(2, "mmap of %zu bytes", size);
	return p;
}

/* Reading maps the zero page, so this costs tables and nothing else. */
static inline void *map_tables(unsigned long count)
{
	char *p = map_fresh(count * PTE_SPAN, MAP_NORESERVE);

	madvise(p, count * PTE_SPAN, MADV_NOHUGEPAGE);
	for (unsigned long i = 0; i < count; i++)
		if (__atomic_load_n(p + i * PTE_SPAN, __ATOMIC_RELAXED))
			errx(1, "fresh memory under table %lu is not zero", i);
	return p;
}

static inline int progress_open(const char *path)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0)
		err(2, "%s", path);
	return fd;
}

/* Publish @count. False once the file has been removed, which asks us to stop. */
static inline bool progress(int fd, unsigned long count)
{
	char line[32];
	int len = snprintf(line, sizeof(line), "%20lu\n", count);
	struct stat st;

	if (pwrite(fd, line, len, 0) != len || fstat(fd, &st))
		err(2, "publishing the count");
	return st.st_nlink;
}

#endif
