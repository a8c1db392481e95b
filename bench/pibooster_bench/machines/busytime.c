// SPDX-License-Identifier: GPL-2.0-only
/*
 * For each line read, print for how many nanoseconds Xen has run the vCPUs of
 * all domains. One process answers every time, so that reading creates none.
 * Runs as root in Dom0. xl rounds this figure to a tenth of a second.
 */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define HYPERVISOR_SYSCTL		35
#define SYSCTL_GETDOMAININFOLIST	6
#define SYSCTL_VERSION			0x15	/* Xen 4.17 to 4.20 */

struct hypercall {
	uint64_t op;
	uint64_t arg[5];
};

#define PRIVCMD_HYPERCALL _IOC(_IOC_NONE, 'P', 0, sizeof(struct hypercall))

/* The fields that are needed, padded to more than Xen reads and writes. */
static struct {
	struct {
		uint32_t cmd, version;
		uint16_t first_domain;
		uint32_t max_domains;
		uint64_t buffer;
		uint32_t num_domains;
		uint8_t pad[256];
	} request;
	struct {
		uint16_t domain;
		uint32_t flags;
		uint64_t pages[6];
		uint64_t cpu_time;
		uint8_t pad[256];
	} info;
} call;

static uint64_t busy_time(int privcmd)
{
	struct hypercall sysctl = { HYPERVISOR_SYSCTL, { (uintptr_t)&call.request } };
	uint64_t total = 0;

	call.request.cmd = SYSCTL_GETDOMAININFOLIST;
	call.request.version = SYSCTL_VERSION;
	call.request.first_domain = 0;
	call.request.max_domains = 1;
	call.request.buffer = (uintptr_t)&call.info;
	for (;;) {
		if (ioctl(privcmd, PRIVCMD_HYPERCALL, &sysctl) < 0)
			err(1, "XEN_SYSCTL_getdomaininfolist, interface %#x", SYSCTL_VERSION);
		if (!call.request.num_domains)
			return total;
		total += call.info.cpu_time;
		call.request.first_domain = call.info.domain + 1;
	}
}

int main(void)
{
	int privcmd = open("/dev/xen/privcmd", O_RDWR);

	if (privcmd < 0)
		err(1, "/dev/xen/privcmd");
	/* Xen can't take a page fault on the caller's behalf. */
	if (mlock(&call, sizeof(call)))
		err(1, "mlock");

	while (getchar() == '\n') {
		printf("%" PRIu64 "\n", busy_time(privcmd));
		fflush(stdout);
	}
	return 0;
}
