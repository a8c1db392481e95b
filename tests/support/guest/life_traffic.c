// SPDX-License-Identifier: GPL-2.0-only
/*
 * Checked TCP traffic. The server compares every byte, and answers each message.
 *
 *   life_traffic serve
 *   life_traffic send ADDRESS MIB STREAMS
 *	that much in each of several connections at once
 *   life_traffic trips ADDRESS COUNT
 *	round trips of 100 to 1,400 bytes
 *   life_traffic loop ADDRESS PROGRESS_FILE PAUSE_US
 *	messages of all sizes, until the file is removed
 *
 * A client prints how many bytes were checked. It exits 1 on wrong data, and 2
 * if it can't run. Nothing forks, so nothing here causes a flush.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <string.h>

#include "life.h"

#define PORT		7700
#define CHUNK_WORDS	(256 * 1024 / sizeof(uint64_t))
#define MAX_STREAMS	16

/* Followed by @words of pattern(). The answer is how many of those were wrong. */
struct header {
	uint64_t seed, words;
};

static struct sockaddr_in server = { .sin_family = AF_INET };
static unsigned long stream_bytes;

static bool receive(int fd, void *to, size_t size)
{
	for (ssize_t got; size; size -= got, to += got) {
		got = recv(fd, to, size, MSG_WAITALL);
		if (got <= 0)
			return false;
	}
	return true;
}

static void transmit(int fd, const void *from, size_t size, int flags)
{
	for (ssize_t sent; size; size -= sent, from += sent) {
		sent = send(fd, from, size, flags | MSG_NOSIGNAL);
		if (sent < 0)
			err(2, "send");
	}
}

static size_t chunk_at(size_t done, size_t words)
{
	return words - done < CHUNK_WORDS ? words - done : CHUNK_WORDS;
}

static void *check_messages(void *argument)
{
	uint64_t *chunk = map_fresh(CHUNK_WORDS * sizeof(*chunk), 0);
	int fd = (intptr_t)argument;
	struct header header;

	while (receive(fd, &header, sizeof(header))) {
		uint64_t wrong = 0;

		for (size_t done = 0, n; done < header.words; done += n) {
			n = chunk_at(done, header.words);
			if (!receive(fd, chunk, n * sizeof(*chunk)))
				goto gone;
			for (size_t i = 0; i < n; i++)
				wrong += chunk[i] != pattern(header.seed, done + i);
		}
		if (send(fd, &wrong, sizeof(wrong), MSG_NOSIGNAL) < 0)
			break;
	}
gone:
	munmap(chunk, CHUNK_WORDS * sizeof(*chunk));
	close(fd);
	return NULL;
}

static void serve(void)
{
	int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	pthread_t thread;

	if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(listener, &server, sizeof(server)) || listen(listener, MAX_STREAMS))
		err(2, "listening");
	puts("ready");
	fflush(stdout);
	for (;;) {
		intptr_t fd = accept(listener, NULL, NULL);

		if (fd < 0 || pthread_create(&thread, NULL, check_messages, (void *)fd))
			err(2, "accepting");
		pthread_detach(thread);
	}
}

static int connect_to_server(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    connect(fd, &server, sizeof(server)))
		err(2, "connecting");
	return fd;
}

/* Send a message of about @bytes in all, and return the bytes that were checked. */
static unsigned long message(int fd, size_t bytes)
{
	static __thread uint64_t chunk[CHUNK_WORDS];
	struct header header = { random(), (bytes - sizeof(header) + 7) / sizeof(*chunk) };
	uint64_t wrong;

	transmit(fd, &header, sizeof(header), MSG_MORE);
	for (size_t done = 0, n; done < header.words; done += n) {
		n = chunk_at(done, header.words);
		for (size_t i = 0; i < n; i++)
			chunk[i] = pattern(header.seed, done + i);
		transmit(fd, chunk, n * sizeof(*chunk), 0);
	}
	if (!receive(fd, &wrong, sizeof(wrong)))
		errx(1, "lost data: the server has hung up");
	if (wrong)
		errx(1, "lost data: %lu of %lu words arrived wrong", wrong, header.words);
	return bytes;
}

static void *stream(void *unused)
{
	message(connect_to_server(), stream_bytes);
	return NULL;
}

static unsigned long streams(unsigned long count)
{
	pthread_t threads[MAX_STREAMS];

	for (size_t i = 0; i < count; i++)
		if (i == MAX_STREAMS || pthread_create(&threads[i], NULL, stream, NULL))
			errx(2, "can't start stream %zu", i);
	for (size_t i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	return count * stream_bytes;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	unsigned long bytes = 0;

	server.sin_port = htons(PORT);
	srandom(fresh_seed());
	if (argc == 2 && !strcmp(mode, "serve"))
		serve();
	if (argc < 4 || !inet_aton(argv[2], &server.sin_addr))
		errx(2, "usage: life_traffic serve | send|trips|loop ADDRESS ...");

	if (argc == 5 && !strcmp(mode, "send")) {
		stream_bytes = strtoul(argv[3], NULL, 0) * MIB;
		bytes = streams(strtoul(argv[4], NULL, 0));
	} else if (argc == 4 && !strcmp(mode, "trips")) {
		int fd = connect_to_server();

		for (unsigned long n = strtoul(argv[3], NULL, 0); n; n--)
			bytes += message(fd, 100 + random() % 1300);
	} else if (argc == 5 && !strcmp(mode, "loop")) {
		int fd = connect_to_server(), progress_fd = progress_open(argv[3]);

		while (progress(progress_fd, bytes)) {
			bytes += message(fd, 32 + random() % (32 << random() % 14));
			usleep(strtoul(argv[4], NULL, 0));
		}
	} else {
		errx(2, "unknown mode %s, or wrong arguments for it", mode);
	}
	printf("%lu\n", bytes);
	return 0;
}
