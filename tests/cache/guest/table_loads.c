// SPDX-License-Identifier: GPL-2.0-only
/*
 * Four ways of making and freeing page tables, each a fixed amount of work.
 *
 *	table_loads fork|exec|burst|mmap COUNT
 */
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define BURST	50		/* processes alive at once */
#define TABLES	32		/* PTE tables in a mapping */
#define STRIDE	(64UL << 20)	/* so that PMD tables come and go too */

static pid_t checked_fork(void)
{
	pid_t pid = fork();

	if (pid < 0)
		err(1, "fork");
	return pid;
}

static void reap(void)
{
	int status;

	if (wait(&status) < 0 || status)
		errx(1, "a child failed");
}

static void fork_exit(void)
{
	if (!checked_fork())
		_exit(0);
	reap();
}

static void fork_exec(void)
{
	if (!checked_fork()) {
		execl("/bin/true", "true", NULL);
		_exit(127);
	}
	reap();
}

static void burst(void)
{
	int gate[2];
	char byte;

	if (pipe(gate))
		err(1, "pipe");
	for (int i = 0; i < BURST; i++) {
		if (!checked_fork()) {
			close(gate[1]);
			_exit(read(gate[0], &byte, 1));
		}
	}
	close(gate[0]);
	close(gate[1]);
	for (int i = 0; i < BURST; i++)
		reap();
}

static void sparse_mapping(void)
{
	char *area = mmap(NULL, TABLES * STRIDE, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (area == MAP_FAILED)
		err(1, "mmap");
	for (int i = 0; i < TABLES; i++)
		area[i * STRIDE] = 1;
	munmap(area, TABLES * STRIDE);
}

static const struct {
	const char *name;
	void (*step)(void);
} loads[] = {
	{ "fork", fork_exit },
	{ "exec", fork_exec },
	{ "burst", burst },
	{ "mmap", sparse_mapping },
	{}
};

int main(int argc, char **argv)
{
	for (int i = 0; argc == 3 && loads[i].name; i++) {
		if (strcmp(argv[1], loads[i].name))
			continue;
		for (int count = atoi(argv[2]); count > 0; count--)
			loads[i].step();
		return 0;
	}
	errx(2, "usage: table_loads fork|exec|burst|mmap COUNT");
}
