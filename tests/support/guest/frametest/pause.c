// SPDX-License-Identifier: GPL-2.0-only
/*
 * Has the device write while a hypercall is preempted. Xen then returns to the
 * system call instruction, with arguments that say how far it has got.
 */
#include <linux/hrtimer.h>
#include <asm/irq_regs.h>
#include <xen/interface/xen.h>

#include "frametest.h"

#define MAX_TARGETS	4
#define LOOK_PERIOD	ms_to_ktime(1)
#define SYSCALL_OPCODE	0x050f
/* A memory call's continuation has the extents done above these bits of its command. */
#define MEMORY_OP_BITS	6

static struct hrtimer timer;
static unsigned long targets[MAX_TARGETS], paused_at;
static unsigned int nr_targets, word, hypercall, length;

static unsigned long progress(const struct pt_regs *regs)
{
	if (regs->ax != hypercall || *(u16 *)regs->ip != SYSCALL_OPCODE)
		return 0;
	return hypercall == __HYPERVISOR_memory_op ? regs->di >> MEMORY_OP_BITS :
						     length - (u32)regs->dx;
}

static enum hrtimer_restart look(struct hrtimer *unused)
{
	unsigned long done = progress(get_irq_regs());
	unsigned int i;

	if (done < nr_targets) {
		hrtimer_forward_now(&timer, LOOK_PERIOD);
		return HRTIMER_RESTART;
	}

	paused_at = done;
	for (i = 0; i < nr_targets; i++)
		WARN_ON(ft_edu_write(targets[i], word));
	return HRTIMER_NORESTART;
}

/*
 * in-pause WORD FRAME...
 *
 * As dma-write, in the next list's first pause that has as many entries done.
 * The device must have been used before.
 */
int ft_cmd_in_pause(struct ft_call *call)
{
	if (call->nr_in - 1 > MAX_TARGETS)
		return -E2BIG;
	word = call->in[0];
	nr_targets = call->nr_in - 1;
	memcpy(targets, call->in + 1, nr_targets * sizeof(*targets));
	return 0;
}

/* The caller is about to make this hypercall, with a list of `entries`. */
void ft_watch_for_pause(unsigned int number, unsigned int entries)
{
	hypercall = number;
	length = entries;
	paused_at = 0;

	migrate_disable();
	hrtimer_setup(&timer, look, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	if (nr_targets)
		hrtimer_start(&timer, LOOK_PERIOD, HRTIMER_MODE_REL_PINNED_HARD);
}

/* Ends the watch. Returns the entries that were done when the device wrote, or zero. */
unsigned long ft_paused_at(void)
{
	hrtimer_cancel(&timer);
	migrate_enable();
	nr_targets = 0;
	return paused_at;
}
