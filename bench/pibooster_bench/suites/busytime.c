// SPDX-License-Identifier: GPL-2.0-only
/*
 * Print for how many nanoseconds Xen has run the vCPUs of all domains.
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

int main(void)
{
	struct hypercall sysctl = { HYPERVISOR_SYSCTL, { (uintptr_t)&call.request } };
	int fd = open("/dev/xen/privcmd", O_RDWR);
	uint64_t total = 0;

	if (fd < 0)
		err(1, "/dev/xen/privcmd");
	/* Xen can't take a page fault on the caller's behalf. */
	if (mlock(&call, sizeof(call)))
		err(1, "mlock");

	call.request.cmd = SYSCTL_GETDOMAININFOLIST;
	call.request.version = SYSCTL_VERSION;
	call.request.max_domains = 1;
	call.request.buffer = (uintptr_t)&call.info;
	for (;;) {
		if (ioctl(fd, PRIVCMD_HYPERCALL, &sysctl) < 0)
			err(1, "XEN_SYSCTL_getdomaininfolist, interface %#x", SYSCTL_VERSION);
		if (!call.request.num_domains)
			break;
		total += call.info.cpu_time;
		call.request.first_domain = call.info.domain + 1;
	}
	printf("%" PRIu64 "\n", total);
	return 0;
}
