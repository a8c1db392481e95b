// SPDX-License-Identifier: GPL-2.0-only
/*
 * Collects what a vif receives.
 *
 *   ringtest_sink INTERFACE FILE
 *
 * Frames wait in the socket, and so keep their pages, until a line comes on
 * the standard input. Then they replace FILE, each after its 32-bit length.
 * Prints a line when it listens, and one each time that FILE is complete.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>

static void drain(int fd, const char *path)
{
	static char frame[1 << 17];
	FILE *file = fopen(path, "w");
	int32_t size;

	if (!file)
		err(1, "%s", path);

	while ((size = recv(fd, frame, sizeof(frame), MSG_DONTWAIT)) >= 0) {
		fwrite(&size, sizeof(size), 1, file);
		fwrite(frame, 1, size, file);
	}
	if (errno != EAGAIN)
		err(1, "recv");
	if (ferror(file) || fclose(file))
		err(1, "%s", path);
}

int main(int argc, char **argv)
{
	struct sockaddr_ll link = { .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL) };
	int fd = socket(AF_PACKET, SOCK_RAW, 0), room = 64 << 20;
	int last = socket(AF_PACKET, SOCK_RAW, 0);
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog filter = { .len = 1, .filter = &drop };

	if (argc != 3)
		errx(2, "usage: ringtest_sink INTERFACE FILE");

	link.sll_ifindex = if_nametoindex(argv[1]);
	/*
	 * Linux 7 hands a frame to its last taker as it is, and netback would
	 * answer only once it was read. The socket that binds first is that taker.
	 */
	if (fd < 0 || last < 0 || !link.sll_ifindex ||
	    setsockopt(last, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) ||
	    bind(last, (struct sockaddr *)&link, sizeof(link)) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room)) ||
	    bind(fd, (struct sockaddr *)&link, sizeof(link)))
		err(1, "cannot listen on %s", argv[1]);

	for (;;) {
		puts("ready");
		fflush(stdout);
		if (getchar() == EOF)
			return 0;
		drain(fd, argv[2]);
	}
}
