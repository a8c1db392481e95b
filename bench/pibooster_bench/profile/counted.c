// SPDX-License-Identifier: GPL-2.0-only
/*
 * Has the plugin count all that the machine does while a command runs.
 *
 *	counted FILE COMMAND [ARG ...]
 *
 * FILE gets the peak resident size, in KiB, of the largest process that was
 * waited for. The exit status is the command's, as a shell would give it.
 */
#include <err.h>
#include <errno.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measuring.h"

#define OWN_FAILURE	125

int main(int argc, char **argv)
{
	struct rusage usage;
	FILE *file;
	pid_t child;
	int status;

	if (argc < 3)
		errx(OWN_FAILURE, "usage: counted FILE COMMAND [ARG ...]");

	child = fork();
	if (!child) {
		mark(MARKER_RESUME);
		execvp(argv[2], argv + 2);
		err(errno == ENOENT ? 127 : 126, "%s", argv[2]);
	}
	if (child < 0 || wait4(child, &status, 0, &usage) != child)
		err(OWN_FAILURE, "running %s", argv[2]);
	mark(MARKER_DUMP);

	file = fopen(argv[1], "w");
	if (!file || fprintf(file, "%ld\n", usage.ru_maxrss) < 0 || fclose(file))
		err(OWN_FAILURE, "%s", argv[1]);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
