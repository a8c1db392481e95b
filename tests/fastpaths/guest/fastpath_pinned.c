// SPDX-License-Identifier: GPL-2.0-only
/*
 * Pages that a device is writing stay with their process while it forks:
 *
 *	fastpath_pinned ROUNDS
 *
 * Fork write-protects their neighbours in batches. A thread keeps reading a file
 * with direct I/O, and writes to each page in between.
 */
#include "fastpath.h"

#define PAGES	64UL

static atomic_bool finished;

static void *reader(void *rounds)
{
	void *buffer = map_anonymous(0, PAGES, MAP_PRIVATE);
	int file = patterned_file(PAGES);

	run_on(1);
	need(!fdatasync(file) && !fcntl(file, F_SETFL, O_DIRECT));
	for (unsigned long round = 1; round <= (unsigned long)rounds; round++) {
		for (size_t i = 0; i < PAGES; i++)
			poke(buffer, i, round);
		need(pread(file, buffer, PAGES * PAGE, 0) == PAGES * PAGE);
		for (size_t i = 0; i < PAGES; i++)
			expect(peek(buffer, i) == pattern(0, i),
			       "round %lu: the device wrote to another page than %zu", round, i);
	}
	finished = true;
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	run_on(0);
	need(!pthread_create(&thread, NULL, reader, (void *)rounds_argument(argc, argv)));
	while (!finished) {
		pid_t child = fork_or_die();

		if (!child)
			_exit(0);
		expect_success(child);
	}
	need(!pthread_join(thread, NULL));
	return 0;
}
