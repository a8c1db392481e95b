// SPDX-License-Identifier: GPL-2.0-only
/*
 * Process 1 of a lab guest: run commands and move files for the host.
 *
 *	agent /dev/PORT		talk over a virtio-serial port
 *	agent NUMBER		listen on a TCP port; a new connection replaces the last
 *
 * It sleeps in poll() and forks only for a command, so that it stays out of what
 * the lab measures.  ../channel.py is the other end.  Both ends are x86, and a
 * message is a struct header followed by its payload.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_PAYLOAD	(256 * 1024)
#define MAX_JOBS	128
#define MAX_DRAIN	(1024 * 1024)	/* the largest pipe, by default */

/* Each request has an id of its own, and ends with one DONE for that id. */
enum kind {
	/* From the host.  "job" is the id of a START. */
	PING,		/* also ends a PAUSE */
	PAUSE,		/* send nothing after this one's DONE */
	START,		/* struct winsize (zero for pipes), then argv; DONE has the status */
	INPUT,		/* job, then bytes (none to close); DONE once they are taken */
	SIGNAL,		/* job, signal */
	RESIZE,		/* job, struct winsize */
	PUT,		/* mode, whether to append, path, then bytes; DONE has errno */
	GET,		/* path; answered by STDOUT; DONE has errno */
	/* From the guest. */
	READY,
	STDOUT,
	STDERR,
	DONE,
};

struct header {
	uint32_t kind, id, size;
};

struct job {
	uint32_t id;
	pid_t pid;		/* 0 once it has ended; its output is then discarded */
	int fd[3];		/* our ends of its standard streams, or -1 */
	char *input;		/* the INPUT being written, if any */
	size_t input_size, input_done;
	uint32_t input_id;
};

static struct job jobs[MAX_JOBS];
static int nr_jobs;
static int host = -1;
static bool paused;

static struct {
	struct header header;
	char data[MAX_PAYLOAD + 1];
} in, out;

static void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static bool transfer(int fd, void *data, size_t size, bool writing)
{
	while (size) {
		ssize_t n = writing ? write(fd, data, size) : read(fd, data, size);

		if (n <= 0)
			return false;
		data += n;
		size -= n;
	}
	return true;
}

/* Send the first @size bytes of out.data. */
static void send_message(enum kind kind, uint32_t id, size_t size)
{
	out.header = (struct header){ kind, id, size };
	if (!transfer(host, &out, sizeof(out.header) + size, true))
		close_fd(&host);
}

static void done(uint32_t id, uint32_t status)
{
	memcpy(out.data, &status, sizeof(status));
	send_message(DONE, id, sizeof(status));
}

static uint32_t word(int index)
{
	uint32_t value;

	memcpy(&value, in.data + index * sizeof(value), sizeof(value));
	return value;
}

static struct job *running_job(uint32_t id)
{
	for (int i = 0; i < nr_jobs; i++)
		if (jobs[i].pid && jobs[i].id == id)
			return &jobs[i];
	return NULL;
}

static void end_input(struct job *job, int error)
{
	if (job->input)
		done(job->input_id, error);
	free(job->input);
	job->input = NULL;
}

static void write_input(struct job *job)
{
	ssize_t n = write(job->fd[0], job->input + job->input_done,
			  job->input_size - job->input_done);

	if (n < 0) {
		if (errno != EAGAIN)
			end_input(job, errno);
		return;
	}
	job->input_done += n;
	if (job->input_done == job->input_size)
		end_input(job, 0);
}

static void accept_input(struct job *job, const char *data, size_t size)
{
	if (!job || job->fd[0] < 0 || job->input) {
		done(in.header.id, EPIPE);
		return;
	}
	if (!size) {
		close_fd(&job->fd[0]);
		done(in.header.id, 0);
		return;
	}
	job->input = malloc(size);
	if (!job->input) {
		done(in.header.id, ENOMEM);
		return;
	}
	memcpy(job->input, data, size);
	job->input_size = size;
	job->input_done = 0;
	job->input_id = in.header.id;
	write_input(job);
}

static size_t forward_output(struct job *job, int stream)
{
	ssize_t n = read(job->fd[stream], out.data, MAX_PAYLOAD);

	if (n <= 0) {
		if (!n || errno != EAGAIN)
			close_fd(&job->fd[stream]);
		return 0;
	}
	if (job->pid)
		send_message(stream == 1 ? STDOUT : STDERR, job->id, n);
	return n;
}

/* A job ends with its first process.  What that left in the background lives on. */
static void end_job(struct job *job, int status)
{
	for (int stream = 1; stream <= 2; stream++) {
		size_t n, total = 0;

		do {
			n = forward_output(job, stream);
			total += n;
		} while (n && total < MAX_DRAIN);
	}
	end_input(job, EPIPE);
	close_fd(&job->fd[0]);
	job->pid = 0;
	done(job->id, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static void reap(int signals)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	transfer(signals, &info, sizeof(info), false);
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		for (int i = 0; i < nr_jobs; i++)
			if (jobs[i].pid == pid)
				end_job(&jobs[i], status);
}

static void execute(const int fd[3], bool terminal, char *words, char *end)
{
	char **argv = calloc(end - words + 1, sizeof(*argv));
	sigset_t none;

	setsid();
	for (int i = 0; i < 3; i++)
		dup2(fd[i], i);
	if (terminal)
		ioctl(0, TIOCSCTTY, 0);
	setpriority(PRIO_PROCESS, 0, 0);
	signal(SIGPIPE, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (argv) {
		for (char **arg = argv; words < end; words += strlen(words) + 1)
			*arg++ = words;
		execvp(argv[0], argv);
	}
	dprintf(2, "%s: %m\n", argv ? argv[0] : "agent");
	_exit(errno == ENOENT ? 127 : 126);
}

static bool open_streams(int ours[3], int theirs[3], struct winsize *window)
{
	if (window->ws_row) {
		if (openpty(&ours[0], &theirs[0], NULL, NULL, window))
			return false;
		ours[1] = dup(ours[0]);
		theirs[1] = dup(theirs[0]);
		theirs[2] = dup(theirs[0]);
	} else {
		for (int i = 0; i < 3; i++) {
			int ends[2];

			if (pipe(ends))
				return false;
			ours[i] = ends[i == 0];
			theirs[i] = ends[i != 0];
		}
	}
	for (int i = 0; i < 3; i++) {
		fcntl(ours[i], F_SETFL, O_NONBLOCK);
		fcntl(ours[i], F_SETFD, FD_CLOEXEC);
		fcntl(theirs[i], F_SETFD, FD_CLOEXEC);
	}
	return true;
}

static void start_job(void)
{
	struct job job = { .id = in.header.id, .pid = -1, .fd = { -1, -1, -1 } };
	int theirs[3] = { -1, -1, -1 };
	struct winsize window;

	memcpy(&window, in.data, sizeof(window));
	errno = EMFILE;
	if (nr_jobs < MAX_JOBS && open_streams(job.fd, theirs, &window))
		job.pid = fork();
	if (!job.pid)
		execute(theirs, window.ws_row, in.data + sizeof(window), in.data + in.header.size);

	if (job.pid > 0) {
		jobs[nr_jobs++] = job;
	} else {
		send_message(STDERR, job.id, sprintf(out.data, "cannot start a command: %m\n"));
		done(job.id, 126);
	}
	for (int i = 0; i < 3; i++) {
		close_fd(&theirs[i]);
		if (job.pid < 0)
			close_fd(&job.fd[i]);
	}
}

static void signal_job(struct job *job, int number)
{
	/* A child that has yet to call setsid() has no group of its own. */
	if (job && kill(-job->pid, number))
		kill(job->pid, number);
}

static int put_file(mode_t mode, bool append, char *path)
{
	char *data = path + strlen(path) + 1;
	int fd, error = 0;

	for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
	fd = open(path, O_WRONLY | O_CREAT | O_NONBLOCK | (append ? O_APPEND : O_TRUNC), mode);
	if (fd < 0)
		return errno;
	errno = EIO;
	if (!transfer(fd, data, in.data + in.header.size - data, true))
		error = errno;
	close(fd);
	return error;
}

static int get_file(const char *path)
{
	int error, fd = open(path, O_RDONLY | O_NONBLOCK);
	ssize_t n;

	if (fd < 0)
		return errno;
	while ((n = read(fd, out.data, MAX_PAYLOAD)) > 0)
		send_message(STDOUT, in.header.id, n);
	error = n < 0 && errno != EAGAIN ? errno : 0;
	close(fd);
	return error;
}

static void serve_request(void)
{
	const size_t word_size = sizeof(uint32_t);
	struct job *job;
	int status = 0;

	if (!transfer(host, &in.header, sizeof(in.header), false) ||
	    in.header.size > MAX_PAYLOAD || !transfer(host, in.data, in.header.size, false)) {
		close_fd(&host);
		return;
	}
	in.data[in.header.size] = '\0';

	switch (in.header.kind) {
	case PING:
	case PAUSE:
		paused = in.header.kind == PAUSE;
		break;
	case START:
		start_job();
		return;
	case INPUT:
		accept_input(running_job(word(0)), in.data + word_size, in.header.size - word_size);
		return;
	case SIGNAL:
		signal_job(running_job(word(0)), word(1));
		break;
	case RESIZE:
		job = running_job(word(0));
		if (job)
			ioctl(job->fd[0], TIOCSWINSZ, in.data + word_size);
		break;
	case PUT:
		status = put_file(word(0), word(1), in.data + 2 * word_size);
		break;
	case GET:
		status = get_file(in.data);
		break;
	default:
		status = EINVAL;
	}
	done(in.header.id, status);
}

static int listen_on(int port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), one = 1;

	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &one, sizeof(one)) ||
	    bind(fd, (struct sockaddr *)&address, sizeof(address)) || listen(fd, 1))
		err(1, "cannot listen on port %d", port);
	return fd;
}

static void greet(int fd)
{
	if (fd < 0)
		return;
	close_fd(&host);
	host = fd;
	send_message(READY, 0, 0);
}

static void forget_ended_jobs(void)
{
	for (int i = nr_jobs - 1; i >= 0; i--)
		if (!jobs[i].pid && jobs[i].fd[1] < 0 && jobs[i].fd[2] < 0)
			jobs[i] = jobs[--nr_jobs];
}

static void serve_once(int listener, int signals)
{
	enum { HOST, LISTENER, SIGNALS, STREAMS };
	bool active = host >= 0 && !paused;
	struct pollfd fds[STREAMS + 3 * MAX_JOBS];
	int nr = STREAMS;

	fds[HOST] = (struct pollfd){ host, POLLIN };
	fds[LISTENER] = (struct pollfd){ listener, POLLIN };
	fds[SIGNALS] = (struct pollfd){ active ? signals : -1, POLLIN };
	for (int i = 0; active && i < nr_jobs; i++) {
		fds[nr++] = (struct pollfd){ jobs[i].input ? jobs[i].fd[0] : -1, POLLOUT };
		fds[nr++] = (struct pollfd){ jobs[i].fd[1], POLLIN };
		fds[nr++] = (struct pollfd){ jobs[i].fd[2], POLLIN };
	}
	if (poll(fds, nr, -1) < 0)
		return;

	for (int i = 0; i < nr - STREAMS; i++) {
		if (!fds[STREAMS + i].revents)
			continue;
		if (i % 3)
			forward_output(&jobs[i / 3], i % 3);
		else
			write_input(&jobs[i / 3]);
	}
	if (fds[SIGNALS].revents)
		reap(signals);
	forget_ended_jobs();
	/* Last, so that nothing follows the answer to a PAUSE. */
	if (fds[HOST].revents)
		serve_request();
	if (fds[LISTENER].revents)
		greet(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
}

int main(int argc, char **argv)
{
	int signals, listener = -1;
	sigset_t children;

	if (argc != 2)
		errx(2, "usage: agent DEVICE|PORT");

	/* The host takes a long silence for a hang, so answer under any load. */
	setpriority(PRIO_PROCESS, 0, -20);
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_BLOCK, &children, NULL);
	signals = signalfd(-1, &children, SFD_CLOEXEC);
	if (signals < 0)
		err(1, "signalfd");

	if (argv[1][0] == '/')
		greet(open(argv[1], O_RDWR | O_CLOEXEC));
	else
		listener = listen_on(atoi(argv[1]));

	while (host >= 0 || listener >= 0)
		serve_once(listener, signals);
	errx(1, "no link to the host on %s", argv[1]);
}
