// SPDX-License-Identifier: GPL-2.0-only
/*
 * The tests of Appel and Li, "Virtual Memory Primitives for User Programs".
 * Prints each one's nanoseconds per page:
 *
 *   trap               take a protection fault and return from its handler
 *   prot1+trap+unprot  touch a protected page; the handler unprotects it and
 *                      protects another
 *   protn+trap+unprot  protect 100 pages at once and touch each; the handler
 *                      unprotects that one
 */
#define _GNU_SOURCE
#include <err.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#define PAGES		100
#define PAGE_BYTES	4096
#define STRIDE		37	/* coprime to PAGES: visits each page once */

static char *area;
static char spare;
static long traps;

static char *page(long visit)
{
	return area + visit * STRIDE % PAGES * PAGE_BYTES;
}

static void protect(void *start, int pages, int prot)
{
	if (mprotect(start, pages * PAGE_BYTES, prot))
		err(1, "mprotect");
}

/* The address is in a known register, so that a handler can change it. */
static void touch(char *address)
{
	asm volatile("movb $1, (%0)" : "+D" (address) : : "memory");
}

static void redirect(int sig, siginfo_t *info, void *context)
{
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RDI] = (uintptr_t)&spare;
	traps++;
}

static void unprotect(int sig, siginfo_t *info, void *context)
{
	protect(info->si_addr, 1, PROT_READ | PROT_WRITE);
	traps++;
}

static void unprotect_and_protect_next(int sig, siginfo_t *info, void *context)
{
	unprotect(sig, info, context);
	protect(page(traps), 1, PROT_READ);
}

/* @at_start and @each_pass: how many pages to protect in one call then. */
static void run(const char *name, void (*handler)(int, siginfo_t *, void *),
		int at_start, int each_pass, long passes)
{
	struct sigaction action = { .sa_sigaction = handler, .sa_flags = SA_SIGINFO };
	struct timespec start, end;

	if (sigaction(SIGSEGV, &action, NULL))
		err(1, "sigaction");
	protect(area, PAGES, PROT_READ | PROT_WRITE);
	memset(area, 1, PAGES * PAGE_BYTES);
	protect(area, at_start, PROT_READ);
	traps = 0;

	clock_gettime(CLOCK_MONOTONIC, &start);
	for (long pass = 0; pass < passes; pass++) {
		if (each_pass)
			protect(area, each_pass, PROT_READ);
		for (int visit = 0; visit < PAGES; visit++)
			touch(page(visit));
	}
	clock_gettime(CLOCK_MONOTONIC, &end);

	if (traps != passes * PAGES)
		errx(1, "%s: %ld traps for %ld writes to protected pages",
		     name, traps, passes * PAGES);
	printf("%s %.1f\n", name,
	       ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / traps);
}

int main(int argc, char **argv)
{
	long passes = argc == 2 ? atol(argv[1]) : 0;

	if (passes < 1)
		errx(2, "usage: appel_li PASSES");
	area = mmap(NULL, PAGES * PAGE_BYTES, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (area == MAP_FAILED)
		err(1, "mmap");

	run("trap", redirect, PAGES, 0, passes);
	run("prot1+trap+unprot", unprotect_and_protect_next, 1, 0, passes);
	run("protn+trap+unprot", unprotect, 0, PAGES, passes);
	return 0;
}
