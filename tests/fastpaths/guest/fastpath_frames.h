/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Tables that are built by bare hypercalls, in three zeroed frames that have no
 * writable mapping. Whether Xen holds a type reference to a frame shows in
 * whether it can be pinned as another type.
 */
#ifndef FASTPATH_FRAMES_H
#define FASTPATH_FRAMES_H

#include "fastpath.h"

#include <errno.h>
#include <sys/ioctl.h>

/* From Xen's public headers and Linux's privcmd.h. */
#define HYPERVISOR_MMU_UPDATE	1
#define HYPERVISOR_MMUEXT_OP	26
#define MMUEXT_PIN_L1_TABLE	0
#define MMUEXT_UNPIN_TABLE	4
#define MMUEXT_L1_WRPROTECT	0x50420010
#define DOMID_SELF		0x7ff0
#define DOMID_XEN		0x7ff2
#define XEN_SLOT(index)		((index) >= 256 && (index) < 272)
#define PRIVCMD_HYPERCALL	_IOC(_IOC_NONE, 'P', 0, 6 * sizeof(uint64_t))

#define PRESENT			0x5
#define PRESENT_WRITABLE	0x7

static uint64_t table, targets[2];
static int privcmd;
static uint32_t done;	/* requests that the last hypercall finished */

static inline int hypercall(uint64_t number, const void *requests, size_t count, uint64_t domid)
{
	uint64_t call[6] = { number, (uintptr_t)requests, count, (uintptr_t)&done, domid };

	done = 0;

	return ioctl(privcmd, PRIVCMD_HYPERCALL, call) < 0 ? errno : 0;
}

static inline int mmuext(uint64_t command, uint64_t arg1, uint64_t arg2, uint64_t domid)
{
	return hypercall(HYPERVISOR_MMUEXT_OP, (uint64_t []){ command, arg1, arg2 }, 1, domid);
}

static inline int pin(uint64_t frame, int level)
{
	return mmuext(MMUEXT_PIN_L1_TABLE + level - 1, frame, 0, DOMID_SELF);
}

static inline void unpin(uint64_t frame)
{
	expect(!mmuext(MMUEXT_UNPIN_TABLE, frame, 0, DOMID_SELF), "frame %#lx stays pinned", frame);
}

static inline uint64_t slot(size_t index)
{
	return table * PAGE + index * sizeof(uint64_t);
}

static inline void set_in(uint64_t frame, size_t index, uint64_t value)
{
	uint64_t request[2] = { frame * PAGE + index * sizeof(value), value };

	need(!hypercall(HYPERVISOR_MMU_UPDATE, request, 1, DOMID_SELF));
}

static inline void set(size_t index, uint64_t value)
{
	set_in(table, index, value);
}

static inline int wrprotect(uint64_t address, uint32_t count)
{
	return mmuext(MMUEXT_L1_WRPROTECT, address, count, DOMID_SELF);
}

/* A type that an entry of a table of @level can't point to. */
static inline int other_level(int level)
{
	return level == 2 ? 2 : 1;
}

static inline bool referenced(uint64_t frame, int level)
{
	if (pin(frame, other_level(level)))
		return true;
	unpin(frame);
	return false;
}

static inline void open_privcmd(void)
{
	/* Xen finishes a preempted or refused pin on the vCPU that began it. */
	run_on(0);
	privcmd = open("/dev/xen/privcmd", O_RDWR);
	need(privcmd >= 0);
}

static inline void read_frames(char **arguments)
{
	table = strtoull(arguments[0], NULL, 0);
	targets[0] = strtoull(arguments[1], NULL, 0);
	targets[1] = strtoull(arguments[2], NULL, 0);
}

#endif
