// SPDX-License-Identifier: GPL-2.0-only
/* What a PV guest can do to one frame, as bare hypercalls that may fail. */
#include <linux/delay.h>
#include <asm/xen/hypercall.h>
#include <xen/interface/memory.h>
#include <xen/mem-reservation.h>

#include "frametest.h"

#define POPULATE_TRIES 1000

int ft_mmuext(unsigned int cmd, unsigned long arg, domid_t domid)
{
	struct mmuext_op op = { .cmd = cmd, .arg1.linear_addr = arg };

	return HYPERVISOR_mmuext_op(&op, 1, NULL, domid);
}

/* Changes the page's only mapping, the one in the kernel's direct map. */
int ft_map(struct page *page, enum ft_access access)
{
	pte_t pte = __pte_ma(0);

	if (access != FT_UNMAPPED)
		pte = mfn_pte(ft_mfn(page), access == FT_WRITABLE ?
					    PAGE_KERNEL : PAGE_KERNEL_RO);

	return HYPERVISOR_update_va_mapping((unsigned long)page_address(page),
					    pte, UVMF_INVLPG | UVMF_ALL);
}

int ft_pin(unsigned long mfn, unsigned int level)
{
	return ft_mmuext(MMUEXT_PIN_L1_TABLE + level - 1, mfn, DOMID_SELF);
}

int ft_unpin(unsigned long mfn)
{
	return ft_mmuext(MMUEXT_UNPIN_TABLE, mfn, DOMID_SELF);
}

/* The slot has held a frame before, so the P2M needs no memory for this. */
void ft_set_frame(struct page *page, unsigned long mfn)
{
	WARN_ON(xen_safe_write_ulong(xen_p2m_addr + page_to_pfn(page), mfn));
}

/*
 * Trades an unmapped page's frame for another. Xen refuses while any reference
 * to the frame is left, which is how the tests find a leaked one.
 */
int ft_exchange(struct page *page, unsigned int address_bits)
{
	xen_pfn_t old = ft_mfn(page), new = page_to_pfn(page);
	struct xen_memory_exchange exchange = {
		.in = { .nr_extents = 1, .domid = DOMID_SELF },
		.out = { .nr_extents = 1, .domid = DOMID_SELF,
			 .address_bits = address_bits },
	};
	int rc;

	set_xen_guest_handle(exchange.in.extent_start, &old);
	set_xen_guest_handle(exchange.out.extent_start, &new);
	rc = HYPERVISOR_memory_op(XENMEM_exchange, &exchange);
	if (!rc)
		ft_set_frame(page, new);
	return rc;
}

/* Asks Xen for a frame, for a page that has given up its own. */
int ft_populate(struct page *page)
{
	unsigned int tries;

	/* The old frame counts against our limit until its last user is done. */
	for (tries = 0; tries < POPULATE_TRIES; tries++) {
		xen_pfn_t frame = page_to_pfn(page);

		if (xenmem_reservation_increase(1, &frame) == 1) {
			ft_set_frame(page, frame);
			return 0;
		}
		msleep(20);
	}
	return -ENOMEM;
}

/* Gives an unmapped page's frame to Xen, and asks for one back. */
int ft_balloon(struct page *page)
{
	xen_pfn_t frame = ft_mfn(page);

	return xenmem_reservation_decrease(1, &frame) == 1 ? ft_populate(page) : -EINVAL;
}

/* Maps a grant for this domain's devices. Returns a GNTST_ value. */
int ft_map_grant(domid_t granter, u32 ref, bool read_only, u32 *handle)
{
	struct gnttab_map_grant_ref op = {
		.flags = GNTMAP_device_map | (read_only ? GNTMAP_readonly : 0),
		.ref = ref,
		.dom = granter,
	};

	if (HYPERVISOR_grant_table_op(GNTTABOP_map_grant_ref, &op, 1))
		return GNTST_general_error;
	*handle = op.handle;
	return op.status;
}

int ft_unmap_grant(u32 handle, unsigned long mfn)
{
	struct gnttab_unmap_grant_ref op = {
		.dev_bus_addr = PFN_PHYS(mfn),
		.handle = handle,
	};

	if (HYPERVISOR_grant_table_op(GNTTABOP_unmap_grant_ref, &op, 1))
		return GNTST_general_error;
	return op.status;
}
