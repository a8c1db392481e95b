// SPDX-License-Identifier: GPL-2.0-only
/*
 * diskload DEVICE read|write sequential|scattered BYTES COUNT
 *
 * COUNT direct requests of BYTES each, several in flight, and nothing else.
 * fio's start varies by more instructions than some MiB of I/O take.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define IN_FLIGHT	8
#define AREA		(64UL << 20)
/* In requests. Neighbours would be merged. */
#define SCATTER		1021

static aio_context_t context;
static unsigned long stride, submitted;

static void submit(struct iocb *request)
{
	request->aio_offset = submitted++ * stride % AREA;
	if (syscall(SYS_io_submit, context, 1, &request) != 1)
		err(1, "io_submit");
}

int main(int argc, char **argv)
{
	static struct iocb requests[IN_FLIGHT];
	unsigned long bytes, count;
	struct io_event event;
	char *buffers;
	int disk;

	if (argc != 6)
		errx(2, "usage: diskload DEVICE read|write sequential|scattered BYTES COUNT");
	bytes = strtoul(argv[4], NULL, 0);
	count = strtoul(argv[5], NULL, 0);
	stride = strcmp(argv[3], "scattered") ? bytes : bytes * SCATTER;
	disk = open(argv[1], O_RDWR | O_DIRECT);
	if (disk < 0)
		err(1, "%s", argv[1]);
	/* Populated, so that the start costs the same whatever the count. */
	buffers = mmap(NULL, IN_FLIGHT * bytes, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	if (buffers == MAP_FAILED || syscall(SYS_io_setup, IN_FLIGHT, &context))
		err(1, "setting up");

	for (int i = 0; i < IN_FLIGHT && submitted < count; i++) {
		requests[i] = (struct iocb) {
			.aio_lio_opcode = strcmp(argv[2], "write") ? IOCB_CMD_PREAD : IOCB_CMD_PWRITE,
			.aio_fildes = disk,
			.aio_buf = (uintptr_t)buffers + i * bytes,
			.aio_nbytes = bytes,
		};
		submit(&requests[i]);
	}
	for (unsigned long done = 0; done < count; done++) {
		if (syscall(SYS_io_getevents, context, 1, 1, &event, NULL) != 1)
			err(1, "io_getevents");
		if (event.res != (long)bytes)
			errx(1, "a request of %lu bytes returned %lld", bytes, event.res);
		if (submitted < count)
			submit((struct iocb *)(uintptr_t)event.obj);
	}
	return 0;
}
