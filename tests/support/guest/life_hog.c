// SPDX-License-Identifier: GPL-2.0-only
/*
 * Take memory, as page tables or as data.
 *
 *   life_hog tables COUNT [PROGRESS_FILE]
 *   life_hog memory MIB [PROGRESS_FILE]
 *
 * With a file, write the amount there and hold it until the file is removed.
 */
#include <string.h>

#include "life.h"

static void take_memory(unsigned long mib)
{
	while (mib--)
		map_fresh(MIB, MAP_POPULATE | MAP_NORESERVE);
}

int main(int argc, char **argv)
{
	unsigned long amount;
	int fd;

	if (argc < 3 || argc > 4 || (strcmp(argv[1], "tables") && strcmp(argv[1], "memory")))
		errx(2, "usage: life_hog tables COUNT | memory MIB [PROGRESS_FILE]");
	amount = strtoul(argv[2], NULL, 0);

	/* The OOM killer's first choice. */
	fd = open("/proc/self/oom_score_adj", O_WRONLY);
	if (fd < 0 || write(fd, "1000", 4) != 4)
		err(2, "oom_score_adj");

	fd = argc == 4 ? progress_open(argv[3]) : -1;
	if (!strcmp(argv[1], "tables"))
		map_tables(amount);
	else
		take_memory(amount);
	while (fd >= 0 && progress(fd, amount))
		usleep(50000);
	return 0;
}
