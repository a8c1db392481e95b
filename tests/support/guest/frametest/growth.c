// SPDX-License-Identifier: GPL-2.0-only
/* Requests that would give a domain more frames, and so more IOMMU tables. */
#include <asm/xen/hypercall.h>
#include <xen/grant_table.h>
#include <xen/interface/memory.h>

#include "frametest.h"

#define ENTRIES_A_FRAME	(PAGE_SIZE / sizeof(struct grant_entry_v1))
#define MAX_FRAMES	64

/* overdraw -> EXTENTS: asks for 2 MiB more, which are never used */
int ft_cmd_overdraw(struct ft_call *call)
{
	struct xen_memory_reservation more = {
		.nr_extents = 1,
		.extent_order = 9,
		.domid = DOMID_SELF,
	};

	ft_reply(call, HYPERVISOR_memory_op(XENMEM_increase_reservation, &more));
	return 0;
}

/*
 * accept-transfer DOMID -> REFERENCE
 *
 * Linux has no call for this any more, so turn an ordinary grant into one,
 * through a mapping of the grant table of our own.
 */
int ft_cmd_accept_transfer(struct ft_call *call)
{
	int ref = gnttab_grant_foreign_access(call->in[0], 0, 0);
	struct gnttab_setup_table table = { .dom = DOMID_SELF };
	struct grant_entry_v1 *entries;
	xen_pfn_t frames[MAX_FRAMES];
	struct page *window;
	int err;

	if (ref < 0)
		return ref;
	table.nr_frames = ref / ENTRIES_A_FRAME + 1;
	set_xen_guest_handle(table.frame_list, frames);
	if (table.nr_frames > MAX_FRAMES ||
	    HYPERVISOR_grant_table_op(GNTTABOP_setup_table, &table, 1) || table.status)
		return -EINVAL;

	window = alloc_page(GFP_KERNEL);
	if (!window)
		return -ENOMEM;
	entries = page_address(window);
	err = HYPERVISOR_update_va_mapping((unsigned long)entries,
					   mfn_pte(frames[table.nr_frames - 1], PAGE_KERNEL),
					   UVMF_INVLPG | UVMF_ALL);
	if (!err)
		WRITE_ONCE(entries[ref % ENTRIES_A_FRAME].flags, GTF_accept_transfer);
	if (!WARN_ON(ft_map(window, FT_WRITABLE)))
		__free_page(window);

	ft_reply(call, ref);
	return err;
}

/* transfer FRAME DOMID REFERENCE -> STATUS. The frame is gone either way. */
int ft_cmd_transfer(struct ft_call *call)
{
	struct page *page = ft_held(call->in[0]);
	struct gnttab_transfer op = {
		.mfn = call->in[0],
		.domid = call->in[1],
		.ref = call->in[2],
	};

	if (!page || ft_map(page, FT_UNMAPPED) ||
	    HYPERVISOR_grant_table_op(GNTTABOP_transfer, &op, 1) ||
	    op.status == GNTST_bad_page)
		return -EINVAL;

	ft_reply(call, op.status);
	return ft_populate(page) ?: ft_map(page, FT_WRITABLE);
}
