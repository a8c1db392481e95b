// SPDX-License-Identifier: GPL-2.0-only
/*
 * Whole lists of frames, ballooned out or exchanged by one hypercall. Fillers
 * are pages that are taken only to make a list longer.
 */
#include <linux/log2.h>
#include <asm/xen/hypercall.h>
#include <xen/interface/memory.h>
#include <xen/mem-reservation.h>

#include "frametest.h"

#define MAX_FILLERS	1024
#define BAD_FRAME	(~0UL)

static struct page *pages[FT_MAX_WORDS + MAX_FILLERS];
static xen_pfn_t frames[FT_MAX_WORDS + MAX_FILLERS];
static unsigned int nr_named, nr_listed;

/* Of the list's first pages: how many have lost their frame, and how many Xen has freed. */
static unsigned int nr_gone, nr_freed;

/* Lists and unmaps the pages. A frame that the test doesn't hold becomes a bad one. */
static int make_list(const unsigned long *named, unsigned int count, unsigned long fillers)
{
	if (nr_listed)
		return -EBUSY;
	if (fillers > MAX_FILLERS)
		return -E2BIG;

	nr_named = count;
	nr_gone = 0;
	nr_freed = 0;
	while (nr_listed < count + fillers) {
		struct page *page = nr_listed < count ? ft_held(named[nr_listed]) :
							alloc_page(GFP_KERNEL | __GFP_NOFAIL);

		if (page && ft_map(page, FT_UNMAPPED))
			return -EINVAL;
		pages[nr_listed] = page;
		frames[nr_listed++] = page ? ft_mfn(page) : BAD_FRAME;
	}
	return 0;
}

/* Maps the pages again, and replies with the frames that the test's own have now. */
static int end_list(struct ft_call *call)
{
	unsigned int i;

	for (i = 0; i < nr_listed; i++) {
		if (!pages[i])
			continue;
		if (ft_map(pages[i], FT_WRITABLE))
			return -EINVAL;
		if (i < nr_named)
			ft_reply(call, ft_mfn(pages[i]));
		else
			__free_page(pages[i]);
	}
	nr_listed = 0;
	return 0;
}

static long own_frames(void)
{
	domid_t self = DOMID_SELF;

	return HYPERVISOR_memory_op(XENMEM_current_reservation, &self);
}

/* balloon-out FILLERS FRAME... -> DONE FREED PAUSED_AT. Follow it with balloon-in. */
int ft_cmd_balloon_out(struct ft_call *call)
{
	int err = make_list(call->in + 1, call->nr_in - 1, call->in[0]);
	unsigned long paused_at;
	long before;

	if (err)
		return err;

	before = own_frames();
	ft_watch_for_pause(__HYPERVISOR_memory_op, nr_listed);
	nr_gone = max(xenmem_reservation_decrease(nr_listed, frames), 0);
	paused_at = ft_paused_at();
	nr_freed = before - own_frames();

	ft_reply(call, nr_gone);
	ft_reply(call, nr_freed);
	ft_reply(call, paused_at);
	return 0;
}

/* balloon-in -> FRAME... For each frame that Xen took and didn't free, a page is given up. */
int ft_cmd_balloon_in(struct ft_call *call)
{
	unsigned int i;

	for (i = 0; i < nr_gone; i++) {
		if (i >= nr_freed) {
			if (i < nr_named)
				list_del(&pages[i]->lru);
			pages[i] = NULL;
		} else if (ft_populate(pages[i])) {
			return -ENOMEM;
		}
	}
	nr_gone = 0;
	return end_list(call);
}

/* Xen took the extent's pages to be consecutive, so its M2P needs correcting too. */
static int adopt(struct page *page, unsigned long mfn)
{
	struct mmu_update update = {
		.ptr = PFN_PHYS(mfn) | MMU_MACHPHYS_UPDATE,
		.val = page_to_pfn(page),
	};

	ft_set_frame(page, mfn);
	return HYPERVISOR_mmu_update(&update, 1, NULL, DOMID_SELF);
}

/*
 * exchange-all ADDRESS_BITS FILLERS FRAME... -> STATUS. Follow it with balloon-in.
 *
 * Trades a power of two of frames for one extent, as the swiotlb does.
 */
int ft_cmd_exchange_all(struct ft_call *call)
{
	struct xen_memory_exchange exchange = {
		.in = { .domid = DOMID_SELF },
		.out = { .nr_extents = 1, .domid = DOMID_SELF, .address_bits = call->in[0] },
	};
	int err = make_list(call->in + 2, call->nr_in - 2, call->in[1]);
	xen_pfn_t extent = 0;
	unsigned int i;

	if (err)
		return err;
	exchange.in.nr_extents = nr_listed;
	exchange.out.extent_order = ilog2(nr_listed);
	set_xen_guest_handle(exchange.in.extent_start, frames);
	set_xen_guest_handle(exchange.out.extent_start, &extent);

	ft_reply(call, HYPERVISOR_memory_op(XENMEM_exchange, &exchange));
	for (i = 0; !err && i < exchange.nr_exchanged; i++)
		err = adopt(pages[i], extent + i);
	return err;
}
