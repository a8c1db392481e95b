// SPDX-License-Identifier: GPL-2.0-only
/* Query, mark and unmark, with arguments as good or as bad as a test likes. */
#include <linux/hrtimer.h>
#include <linux/vmalloc.h>

#include "frametest.h"

#define LIST_PAGES	DIV_ROUND_UP(FT_SEMIWR_MAX_FRAMES * sizeof(u64), PAGE_SIZE)
#define PROBE_PERIOD	ms_to_ktime(5)

/* In place of an address: the structure, where Xen can't write to it. */
#define READ_ONLY_STRUCT 1

/* A list that ends where vmalloc's guard page begins. */
struct frame_list {
	void *area;
	u64 *frames;
};

/* Stretches `count` frames evenly over `length` entries. */
static int make_list(struct frame_list *list, unsigned long length,
		     const unsigned long *frames, unsigned int count)
{
	unsigned long i;

	if (length > FT_SEMIWR_MAX_FRAMES || (length && !count))
		return -EINVAL;
	list->area = vmalloc(LIST_PAGES * PAGE_SIZE);
	if (!list->area)
		return -ENOMEM;

	list->frames = (u64 *)(list->area + LIST_PAGES * PAGE_SIZE) - length;
	for (i = 0; i < length; i++)
		list->frames[i] = frames[i * count / length];
	return 0;
}

/* query DOMID ADDRESS -> STATUS VERSION MAX_FRAMES. Address 0 is a good one. */
int ft_cmd_query(struct ft_call *call)
{
	struct ft_query query = {};

	ft_reply(call, ft_mmuext(FT_SEMIWR_QUERY,
				 call->in[1] ?: (unsigned long)&query,
				 call->in[0]));
	ft_reply(call, query.version);
	ft_reply(call, query.max_frames);
	return 0;
}

/*
 * batch CMD DOMID NR DONE STRUCT_ADDRESS LIST_ADDRESS READABLE FRAME...
 *	-> STATUS DONE
 *
 * Address 0 is a good one. The list has READABLE entries, whatever NR claims.
 */
int ft_cmd_batch(struct ft_call *call)
{
	unsigned long address = call->in[4];
	struct frame_list list;
	struct ft_batch *batch;
	struct page *page;
	int err;

	page = alloc_page(GFP_KERNEL);
	if (!page)
		return -ENOMEM;
	err = make_list(&list, call->in[6], call->in + 7, call->nr_in - 7);
	if (err)
		goto free_page;

	batch = page_address(page);
	batch->frames = call->in[5] ?: (unsigned long)list.frames;
	batch->nr = call->in[2];
	batch->done = call->in[3];
	if (address == READ_ONLY_STRUCT) {
		WARN_ON(ft_map(page, FT_READ_ONLY));
		address = 0;
	}

	ft_reply(call, ft_mmuext(call->in[0], address ?: (unsigned long)batch,
				 call->in[1]));
	ft_reply(call, batch->done);

	WARN_ON(ft_map(page, FT_WRITABLE));
	vfree(list.area);
free_page:
	__free_page(page);
	return err;
}

struct probe {
	struct hrtimer timer;
	struct ft_batch batch;
	unsigned int pauses, refused;
};

static void try_promotion(struct probe *probe, unsigned long mfn)
{
	if (ft_pin(mfn, 1) || ft_unpin(mfn))
		probe->refused++;
}

/* Interrupts reach this vCPU in mid-batch only if Xen preempts the call. */
static enum hrtimer_restart look_at_batch(struct hrtimer *timer)
{
	struct probe *probe = container_of(timer, struct probe, timer);
	const u64 *frames = (u64 *)probe->batch.frames;
	u32 done = READ_ONCE(probe->batch.done);

	if (done > 0 && done < probe->batch.nr) {
		probe->pauses++;
		try_promotion(probe, frames[done - 1]);
		try_promotion(probe, frames[done]);
	}
	hrtimer_forward_now(timer, PROBE_PERIOD);
	return HRTIMER_RESTART;
}

/*
 * preempted CMD FRAME... -> STATUS DONE PAUSES REFUSED
 *
 * Issues the longest list that Xen takes. In each pause of the call, pins the
 * frames on both sides of `done`, which must be empty and not mapped writable.
 */
int ft_cmd_preempted(struct ft_call *call)
{
	struct probe probe = { .batch.nr = FT_SEMIWR_MAX_FRAMES };
	struct frame_list list;
	int err;

	err = make_list(&list, probe.batch.nr, call->in + 1, call->nr_in - 1);
	if (err)
		return err;
	probe.batch.frames = (unsigned long)list.frames;

	hrtimer_setup_on_stack(&probe.timer, look_at_batch, CLOCK_MONOTONIC,
			       HRTIMER_MODE_REL_PINNED_HARD);

	preempt_disable();
	hrtimer_start(&probe.timer, PROBE_PERIOD, HRTIMER_MODE_REL_PINNED_HARD);
	ft_reply(call, ft_mmuext(call->in[0], (unsigned long)&probe.batch,
				 DOMID_SELF));
	hrtimer_cancel(&probe.timer);
	preempt_enable();

	destroy_hrtimer_on_stack(&probe.timer);
	vfree(list.area);
	ft_reply(call, probe.batch.done);
	ft_reply(call, probe.pauses);
	ft_reply(call, probe.refused);
	return 0;
}
