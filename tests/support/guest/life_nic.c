// SPDX-License-Identifier: GPL-2.0-only
/*
 * Checked frames from nic0 to nic1. They are raw, so nothing sends one again:
 * a frame that is missing, late or wrong in one byte is a failure.
 *
 * With a jumbo MTU, e1000 takes each receive buffer as one page, fresh from the
 * allocator, and passes it up uncopied. If that page is still closed to
 * devices, the frame arrives with the page's old contents.
 *
 *   life_nic loop PROGRESS_FILE PAUSE_US
 *	send and compare until the file is removed
 *   life_nic sweep
 *	receive into nearly every free page, once
 *
 * Prints how many bytes it checked. Exits 1 on wrong data and 2 if it can't
 * run. Only one may run at a time.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <limits.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <string.h>
#include <sys/socket.h>

#include "life.h"

/* Four receive buffers. The MTU in life.py allows it. */
#define FRAME		(15 * 1024UL)
#define WORDS		(FRAME / sizeof(uint64_t))
#define ETH_P_LOCAL	0x88b5	/* IEEE 802's type for experiments */
/* In flight at once: far fewer than either ring holds, so none is dropped. */
#define BURST		8
#define LOOP_HELD	16
/* Only tells a lost frame from a slow machine. */
#define PATIENCE_S	120

static uint64_t first_seed;
static int sender, receiver;
/*
 * Gets every frame too, and pins its pages until it is read. Freeing at once
 * would hand the driver the same few pages for ever.
 */
static int holder;

static int open_link(const char *name, int protocol)
{
	struct sockaddr_ll link = {
		.sll_family = AF_PACKET,
		.sll_protocol = htons(protocol),
		.sll_ifindex = if_nametoindex(name),
	};
	struct timeval patience = { .tv_sec = PATIENCE_S };
	int fd = socket(AF_PACKET, SOCK_RAW, 0), room = INT_MAX / 2;

	if (fd < 0 || !link.sll_ifindex ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room)) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) ||
	    bind(fd, (struct sockaddr *)&link, sizeof(link)))
		err(2, "%s", name);
	return fd;
}

static void make_frame(uint64_t *frame, uint64_t seed)
{
	struct ether_header header = {
		.ether_dhost = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff },
		.ether_shost = { 0x02 },
		.ether_type = htons(ETH_P_LOCAL),
	};

	for (size_t i = 0; i < WORDS; i++)
		frame[i] = pattern(seed, i);
	memcpy(frame, &header, sizeof(header));
}

static void exchange(unsigned int count)
{
	static uint64_t sent[BURST][WORDS], got[WORDS];
	static unsigned long number;

	for (unsigned int n = 0; n < count; n++) {
		make_frame(sent[n], first_seed + number + n);
		if (send(sender, sent[n], FRAME, 0) != FRAME)
			err(2, "sending frame %lu", number + n);
	}
	for (unsigned int n = 0; n < count; n++, number++) {
		ssize_t size = recv(receiver, got, FRAME, MSG_TRUNC);

		if (size < 0)
			err(1, "lost data: frame %lu never came", number);
		if (size != FRAME)
			errx(1, "lost data: frame %lu has %zd bytes", number, size);
		for (size_t i = 0; i < WORDS; i++)
			if (got[i] != sent[n][i])
				errx(1, "lost data: frame %lu holds %#lx at %zu, not %#lx",
				     number, got[i], i * sizeof(*got), sent[n][i]);
	}
}

static unsigned long loop(int progress_fd, unsigned long pause_us)
{
	unsigned long n;

	for (n = 0; progress(progress_fd, n * FRAME); n++) {
		exchange(1);
		if (n >= LOOP_HELD && recv(holder, NULL, 0, 0) < 0)
			err(2, "releasing a frame");
		usleep(pause_us);
	}
	return n * FRAME;
}

static unsigned long sweep(void)
{
	/* More than this can't be fresh pages: the holder isn't holding them. */
	unsigned long bytes, most = 2 * free_bytes();

	for (bytes = 0; free_bytes() > SWEEP_SPARE; bytes += BURST * FRAME) {
		if (bytes > most)
			errx(2, "receiving takes no memory");
		exchange(BURST);
	}
	return bytes;
}

int main(int argc, char **argv)
{
	bool looping = argc == 4 && !strcmp(argv[1], "loop");

	if (!looping && (argc != 2 || strcmp(argv[1], "sweep")))
		errx(2, "usage: life_nic loop PROGRESS_FILE PAUSE_US | sweep");
	first_seed = fresh_seed();
	sender = open_link("nic0", 0);
	/* Every type, so that a frame whose header was lost is seen at once. */
	receiver = open_link("nic1", ETH_P_ALL);
	holder = open_link("nic1", ETH_P_ALL);

	if (looping)
		printf("%lu\n", loop(progress_open(argv[2]), strtoul(argv[3], NULL, 0)));
	else
		printf("%lu\n", sweep());
	return 0;
}
