// SPDX-License-Identifier: GPL-2.0-only
/* The pages that a test holds, and the commands that act on one of them. */
#include <linux/list.h>
#include <xen/grant_table.h>

#include "frametest.h"

static LIST_HEAD(pool);

void ft_hold(struct page *page)
{
	list_add_tail(&page->lru, &pool);
}

struct page *ft_held(unsigned long mfn)
{
	struct page *page;

	list_for_each_entry(page, &pool, lru)
		if (ft_mfn(page) == mfn)
			return page;
	return NULL;
}

/* alloc COUNT -> FRAME...: ordinary, zeroed pages */
int ft_cmd_alloc(struct ft_call *call)
{
	if (call->in[0] > FT_MAX_WORDS)
		return -E2BIG;

	while (call->nr_out < call->in[0]) {
		struct page *page = alloc_page(GFP_KERNEL | __GFP_ZERO);

		if (!page)
			return -ENOMEM;
		ft_hold(page);
		ft_reply(call, ft_mfn(page));
	}
	return 0;
}

/*
 * Puts a fresh, writable frame under a page that is neither pinned nor
 * granted. Fails if Xen still holds a reference to the old one.
 */
int ft_reset(struct page *page)
{
	unsigned long mfn = ft_mfn(page);

	/* Only a frame with no type reference can take both types in turn. */
	return ft_map(page, FT_UNMAPPED) ?:
	       ft_mmuext(MMUEXT_CLEAR_PAGE, mfn, DOMID_SELF) ?:
	       ft_pin(mfn, 1) ?:
	       ft_unpin(mfn) ?:
	       ft_exchange(page, 0) ?:
	       ft_map(page, FT_WRITABLE);
}

/* release -> FRAME...: frees all pages but those that Xen won't let go of */
int ft_cmd_release(struct ft_call *call)
{
	struct page *page, *next;

	list_for_each_entry_safe(page, next, &pool, lru) {
		list_del(&page->lru);
		if (page_private(page))
			ft_unpin(ft_mfn(page));
		set_page_private(page, 0);

		if (ft_reset(page))
			ft_reply(call, ft_mfn(page));
		else
			__free_page(page);
	}
	return 0;
}

/* map FRAME ACCESS -> STATUS */
int ft_cmd_map(struct ft_call *call)
{
	struct page *page = ft_held(call->in[0]);

	if (!page || call->in[1] > FT_WRITABLE)
		return -EINVAL;
	ft_reply(call, ft_map(page, call->in[1]));
	return 0;
}

/* pin FRAME LEVEL -> STATUS. A pinned page has its level in page->private. */
int ft_cmd_pin(struct ft_call *call)
{
	struct page *page = ft_held(call->in[0]);
	unsigned long level = call->in[1];

	if (!page || level < 1 || level > 4)
		return -EINVAL;
	ft_reply(call, ft_pin(ft_mfn(page), level));
	if (!call->out[0])
		set_page_private(page, level);
	return 0;
}

/* unpin FRAME -> STATUS */
int ft_cmd_unpin(struct ft_call *call)
{
	struct page *page = ft_held(call->in[0]);

	if (!page)
		return -EINVAL;
	ft_reply(call, ft_unpin(ft_mfn(page)));
	set_page_private(page, 0);
	return 0;
}

/* poke FRAME VALUE -> STATUS: the CPU stores to the frame's first word */
int ft_cmd_poke(struct ft_call *call)
{
	struct page *page = ft_held(call->in[0]);

	if (!page)
		return -EINVAL;
	ft_reply(call, xen_safe_write_ulong(page_address(page), call->in[1]));
	return 0;
}

/* exchange FRAME ADDRESS_BITS -> STATUS FRAME */
int ft_cmd_exchange(struct ft_call *call)
{
	struct page *page = ft_held(call->in[0]);

	if (!page || ft_map(page, FT_UNMAPPED))
		return -EINVAL;
	ft_reply(call, ft_exchange(page, call->in[1]));
	ft_reply(call, ft_mfn(page));
	return ft_map(page, FT_WRITABLE);
}

/* balloon FRAME -> FRAME */
int ft_cmd_balloon(struct ft_call *call)
{
	struct page *page = ft_held(call->in[0]);
	int err;

	if (!page)
		return -EINVAL;
	err = ft_map(page, FT_UNMAPPED) ?: ft_balloon(page) ?:
	      ft_map(page, FT_WRITABLE);
	ft_reply(call, ft_mfn(page));
	return err;
}

/* grant FRAME DOMID -> REFERENCE */
int ft_cmd_grant(struct ft_call *call)
{
	int ref;

	if (!ft_held(call->in[0]))
		return -EINVAL;
	ref = gnttab_grant_foreign_access(call->in[1], call->in[0], 0);
	ft_reply(call, ref);
	return min(ref, 0);
}

/* end-grant REFERENCE */
int ft_cmd_end_grant(struct ft_call *call)
{
	return gnttab_try_end_foreign_access(call->in[0]) ? 0 : -EBUSY;
}

/* map-grant DOMID REFERENCE -> HANDLE */
int ft_cmd_map_grant(struct ft_call *call)
{
	u32 handle;

	if (ft_map_grant(call->in[0], call->in[1], false, &handle))
		return -EINVAL;
	ft_reply(call, handle);
	return 0;
}

/* unmap-grant HANDLE FRAME */
int ft_cmd_unmap_grant(struct ft_call *call)
{
	return ft_unmap_grant(call->in[0], call->in[1]) ? -EINVAL : 0;
}
