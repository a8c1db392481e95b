// SPDX-License-Identifier: GPL-2.0-only
/*
 * Datagrams of 1,400 bytes, from blocking sockets.
 *
 *   slow_link count
 *	counts each sender's datagrams, and tells it when asked
 *   slow_link send ADDRESS COUNT PAUSE_US [SEND_BUFFER]
 *	sends that many, and prints how many were lost
 *   slow_link blindly ADDRESS COUNT
 *	the same without asking
 *   slow_link deaf [TAP]
 *	opens a UDP socket and a packet socket, or a tap device, and never reads
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PORT	7701
#define ROOM	(64 << 20)

static struct sockaddr_in address = { .sin_family = AF_INET };
static char datagram[1400];

static int open_socket(int family, int type, int protocol, int option, int room)
{
	int fd = socket(family, type, protocol);

	if (fd < 0 || (room && setsockopt(fd, SOL_SOCKET, option, &room, sizeof(room))))
		err(2, "opening a socket");
	return fd;
}

static int listen_for_datagrams(void)
{
	int fd = open_socket(AF_INET, SOCK_DGRAM, 0, SO_RCVBUFFORCE, ROOM);

	if (bind(fd, &address, sizeof(address)))
		err(2, "bind");
	return fd;
}

static void say_ready(void)
{
	puts("ready");
	fflush(stdout);
}

/* A question is a datagram of one byte. Senders are told apart by their ports. */
static void count(void)
{
	static uint32_t seen[256][1 << 16];
	int fd = listen_for_datagrams();

	for (say_ready();;) {
		socklen_t length = sizeof(address);
		ssize_t size = recvfrom(fd, datagram, sizeof(datagram), 0, &address, &length);
		uint32_t *its = &seen[ntohl(address.sin_addr.s_addr) & 0xff][address.sin_port];

		if (size == sizeof(datagram))
			++*its;
		else if (sendto(fd, its, sizeof(*its), 0, &address, length) < 0)
			err(2, "answering");
	}
}

static void be_deaf(const char *tap)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI };

	if (tap) {
		snprintf(request.ifr_name, IFNAMSIZ, "%s", tap);
		if (ioctl(open("/dev/net/tun", O_RDWR), TUNSETIFF, &request))
			err(2, "making %s", tap);
	} else {
		listen_for_datagrams();
		open_socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL), SO_RCVBUFFORCE, ROOM);
	}
	say_ready();
	pause();
}

/* The question waits in the same queues as the datagrams, and can be lost like them. */
static uint32_t ask(int fd)
{
	struct pollfd answer = { .fd = fd, .events = POLLIN };
	uint32_t seen;

	do {
		if (sendto(fd, "?", 1, 0, &address, sizeof(address)) < 0)
			err(2, "asking");
	} while (!poll(&answer, 1, 2000));

	if (recv(fd, &seen, sizeof(seen), 0) != sizeof(seen))
		err(2, "reading the answer");
	return seen;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	uint32_t total, before = 0;
	int fd, asks = !strcmp(mode, "send");

	address.sin_port = htons(PORT);
	if (!strcmp(mode, "count"))
		count();
	if (!strcmp(mode, "deaf"))
		be_deaf(argv[2]);
	if (argc < 4 + asks || !inet_aton(argv[2], &address.sin_addr))
		errx(2, "usage: slow_link count | deaf [TAP] | send|blindly ADDRESS COUNT ...");

	/* Not connected: the far end answers from either of its addresses. */
	fd = open_socket(AF_INET, SOCK_DGRAM, 0, SO_SNDBUFFORCE, argc > 5 ? atoi(argv[5]) : 0);

	/* This also fills the neighbour tables, whose queues drop packets. */
	if (asks) {
		before = ask(fd);
		say_ready();
	}

	total = atoi(argv[3]);
	for (uint32_t i = 0; i < total; i++) {
		if (sendto(fd, datagram, sizeof(datagram), 0, &address, sizeof(address)) < 0)
			err(2, "send");
		if (asks && atoi(argv[4]))
			usleep(atoi(argv[4]));
	}

	if (asks) {
		uint32_t seen;

		/* Drop the answers to a first question that was asked twice. */
		while (recv(fd, &seen, sizeof(seen), MSG_DONTWAIT) > 0)
			;
		printf("%u\n", total - (ask(fd) - before));
	}
	return 0;
}
