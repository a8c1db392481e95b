/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A 64-bit kernel's second vCPU, which shares the first one's root table. While it waits for a
 * job it spins, so it never enters Xen, and keeps its TLB.
 */
#ifndef VCPUS_H
#define VCPUS_H

#include "frames.h"

#define KERNEL_CS	0xe033
#define KERNEL_SS	0xe02b
#define IN_KERNEL	4
#define PAGE_FAULT	14

enum { VCPU_INITIALISE, VCPU_UP };

/* Xen's vcpu_guest_context, with names for the words that are needed here. */
struct context {
	char fpu[512];
	u64 flags;
	u64 general[16], rip, cs, rflags, rsp, ss, segments[4];
	u64 traps[2 * 256], ldt[2], gdt[17], kernel_ss, kernel_sp;
	u64 control[8], debug[8], rest[7];
};

typedef void job(int vcpu);

static job *_Atomic current_job;

/* The word at an address, or 0 if reading it faults. Xen's frame has the old %rsp at 48. */
u64 probe(const void *word);
void probe_failed(void);
asm(".pushsection .text\n"
	"probe: mov (%rdi), %rax; ret\n"
	"probe_failed: mov 48(%rsp), %rsp; xor %eax, %eax; ret\n"
	".popsection");

static void catch_page_faults(void)
{
	const struct {
		unsigned char vector, flags;
		unsigned short cs;
		void (*handler)(void);
	} traps[] = { { PAGE_FAULT, 0, KERNEL_CS, probe_failed }, {} };

	must(hypercall(SET_TRAP_TABLE, (unsigned long)traps, 0, 0, 0));
}

static void serve_jobs(void)
{
	catch_page_faults();
	for (;;) {
		job *next = current_job;

		if (next) {
			next(1);
			current_job = 0;
		}
	}
}

static void wait_for_other(void)
{
	while (current_job)
		;
}

static void on_other(job *function)
{
	current_job = function;
	wait_for_other();
}

static void on_both(job *function)
{
	current_job = function;
	function(0);
	wait_for_other();
}

static void start_other_vcpu(void)
{
	static PAGE_ALIGNED u64 stack[SLOTS];
	static struct context context = {
		.flags = IN_KERNEL, .cs = KERNEL_CS, .ss = KERNEL_SS, .kernel_ss = KERNEL_SS
	};

	context.rip = (u64)serve_jobs;
	context.rsp = (u64)&stack[SLOTS - 1];
	context.control[3] = (u64)mfn_at(boot->root_table) << PAGE_SHIFT;
	catch_page_faults();
	must(hypercall(VCPU_OP, VCPU_INITIALISE, 1, (unsigned long)&context, 0));
	must(hypercall(VCPU_OP, VCPU_UP, 1, 0, 0));
}

#endif
