// SPDX-License-Identifier: GPL-2.0-only
/*
 * Checked disk I/O, straight to and from pages fresh from the allocator. If
 * such a page is still closed to devices, the transfer is lost and we see it.
 *
 *   life_disk loop DEVICE PROGRESS_FILE PAUSE_US
 *	write and read back until the file is removed
 *   life_disk sweep DEVICE
 *	read into nearly every free page, once
 *
 * Overwrites the first 5 MiB of DEVICE and prints how many bytes it checked.
 * Exits 1 on wrong data and 2 if it can't run.
 */
#define _GNU_SOURCE
#include <string.h>

#include "life.h"

#define CHUNK		(16 * PAGE)
#define CHUNKS		64
#define SWEEP_OFFSET	(CHUNKS * CHUNK)

static int disk;

static void write_pattern(off_t offset, size_t size, uint64_t seed)
{
	uint64_t *buf = map_fresh(size, MAP_POPULATE);

	for (size_t i = 0; i < size / sizeof(*buf); i++)
		buf[i] = pattern(seed, i);
	if (pwrite(disk, buf, size, offset) != (ssize_t)size)
		err(1, "lost data: write at offset %ld", offset);
	munmap(buf, size);
}

/* The caller unmaps the buffer, and so decides when its pages can be reused. */
static void *read_pattern(off_t offset, size_t size, uint64_t seed)
{
	uint64_t *buf = map_fresh(size, MAP_POPULATE);

	if (pread(disk, buf, size, offset) != (ssize_t)size)
		err(1, "lost data: read at offset %ld", offset);
	for (size_t i = 0; i < size / sizeof(*buf); i++)
		if (buf[i] != pattern(seed, i))
			errx(1, "lost data: offset %ld holds %#lx, not %#lx",
			     offset + i * sizeof(*buf), buf[i], pattern(seed, i));
	return buf;
}

static unsigned long loop(int progress_fd, unsigned long pause_us, uint64_t seed)
{
	void *held[CHUNKS] = { };
	uint64_t written[CHUNKS];
	unsigned long n;

	for (n = 0; progress(progress_fd, n * CHUNK); n++) {
		size_t to = n % CHUNKS;
		/* Any chunk written so far: data must also survive on the disk. */
		size_t from = random() % (n < CHUNKS ? n + 1 : CHUNKS);
		void *buf;

		written[to] = seed + n;
		write_pattern(to * CHUNK, CHUNK, written[to]);
		buf = read_pattern(from * CHUNK, CHUNK, written[from]);

		/* Freeing at once would hand us the same few pages for ever. */
		if (held[to])
			munmap(held[to], CHUNK);
		held[to] = buf;
		usleep(pause_us);
	}
	return n * CHUNK;
}

static unsigned long sweep(uint64_t seed)
{
	unsigned long bytes = 0;

	write_pattern(SWEEP_OFFSET, MIB, seed);
	while (free_bytes() > SWEEP_SPARE) {
		read_pattern(SWEEP_OFFSET, MIB, seed);
		bytes += MIB;
	}
	return bytes;
}

int main(int argc, char **argv)
{
	bool looping = argc == 5 && !strcmp(argv[1], "loop");

	if (!looping && (argc != 3 || strcmp(argv[1], "sweep")))
		errx(2, "usage: life_disk loop DEVICE PROGRESS_FILE PAUSE_US | sweep DEVICE");
	disk = open(argv[2], O_RDWR | O_DIRECT);
	if (disk < 0)
		err(2, "%s", argv[2]);

	if (looping)
		printf("%lu\n", loop(progress_open(argv[3]), strtoul(argv[4], NULL, 0),
				     fresh_seed()));
	else
		printf("%lu\n", sweep(fresh_seed()));
	return 0;
}
