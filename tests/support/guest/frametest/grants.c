// SPDX-License-Identifier: GPL-2.0-only
/* Whole lists of grants, mapped and unmapped by one hypercall as a back end does. */
#include <linux/vmalloc.h>
#include <asm/xen/hypercall.h>
#include <xen/grant_table.h>

#include "frametest.h"

#define NR_SLOTS	8192
#define MAX_FILLERS	8192
#define LIST_SIZE	PAGE_ALIGN((FT_MAX_WORDS + MAX_FILLERS) * \
				   sizeof(struct gnttab_map_grant_ref))
#define MAX_CHURNED	40	/* more than one of Xen's batches */

/* The status of an operation that Xen hasn't answered. */
#define UNTOUCHED	1

/* What is wrong with a list. tests/dma/batches.py has the same. */
enum flaw { SOUND, TOO_SHORT, READ_ONLY };

/* Addresses for the mappings. None is used twice, so a test may leave one behind. */
static void *slots;
static unsigned int nr_used;

/* Where vmalloc's guard page begins. Every list ends here. */
static void *list_end;

/* Once only: a new page table in mid-test would be a flush that isn't the test's. */
static int prepare(unsigned int slots_needed)
{
	struct page **pages;
	unsigned int i;
	void *area;

	if (slots)
		return nr_used + slots_needed > NR_SLOTS ? -ENOSPC : 0;

	area = vmalloc(LIST_SIZE);
	pages = vmalloc_array(NR_SLOTS, sizeof(*pages));
	if (area && pages) {
		for (i = 0; i < NR_SLOTS; i++)
			pages[i] = ZERO_PAGE(0);
		slots = vmap(pages, NR_SLOTS, VM_MAP, PAGE_KERNEL_RO);
	}
	vfree(pages);
	if (!slots) {
		vfree(area);
		return -ENOMEM;
	}
	list_end = area + LIST_SIZE;
	return 0;
}

static u64 slot_address(unsigned long slot)
{
	return (unsigned long)slots + slot % NR_SLOTS * PAGE_SIZE;
}

static void protect_last_page(pgprot_t prot)
{
	void *last = list_end - PAGE_SIZE;

	WARN_ON(HYPERVISOR_update_va_mapping((unsigned long)last,
					     mfn_pte(ft_mfn(vmalloc_to_page(last)), prot),
					     UVMF_INVLPG | UVMF_ALL));
}

static int submit(unsigned int cmd, void *list, unsigned int count, enum flaw flaw)
{
	int rc;

	if (flaw == READ_ONLY)
		protect_last_page(PAGE_KERNEL_RO);
	rc = HYPERVISOR_grant_table_op(cmd, list, count + (flaw == TOO_SHORT));
	if (flaw == READ_ONLY)
		protect_last_page(PAGE_KERNEL);
	return rc;
}

/* grants DOMID FRAME... -> REFERENCE... Each frame gets its number as its first word. */
int ft_cmd_grants(struct ft_call *call)
{
	unsigned int i;

	for (i = 1; i < call->nr_in; i++) {
		struct page *page = ft_held(call->in[i]);
		int ref;

		if (!page)
			return -EINVAL;
		*(u64 *)page_address(page) = call->in[i];
		ref = gnttab_grant_foreign_access(call->in[0], call->in[i], 0);
		if (ref < 0)
			return ref;
		ft_reply(call, ref);
	}
	return 0;
}

/* end-grants REFERENCE... -> REFERENCE...: those that are pinned, and go on */
int ft_cmd_end_grants(struct ft_call *call)
{
	unsigned int i;

	for (i = 0; i < call->nr_in; i++)
		if (!gnttab_try_end_foreign_access(call->in[i]))
			ft_reply(call, call->in[i]);
	return 0;
}

/* map-grants DOMID FLAW (REFERENCE READ_ONLY)... -> STATUS (STATUS HANDLE SLOT)... */
int ft_cmd_map_grants(struct ft_call *call)
{
	unsigned int i, count = (call->nr_in - 2) / 2;
	struct gnttab_map_grant_ref *ops;
	int err = 3 * count < FT_MAX_WORDS ? prepare(count) : -E2BIG;

	if (err)
		return err;
	ops = (struct gnttab_map_grant_ref *)list_end - count;
	for (i = 0; i < count; i++)
		ops[i] = (struct gnttab_map_grant_ref){
			.host_addr = slot_address(nr_used + i),
			.flags = GNTMAP_host_map | (call->in[3 + 2 * i] ? GNTMAP_readonly : 0),
			.ref = call->in[2 + 2 * i],
			.dom = call->in[0],
			.status = UNTOUCHED,
		};

	ft_reply(call, submit(GNTTABOP_map_grant_ref, ops, count, call->in[1]));
	for (i = 0; i < count; i++) {
		ft_reply(call, ops[i].status);
		ft_reply(call, ops[i].handle);
		ft_reply(call, nr_used++);
	}
	return 0;
}

/* The list for `count` pairs of HANDLE and SLOT, and then `fillers` bad handles. */
static struct gnttab_unmap_grant_ref *unmap_list(const unsigned long *words,
						 unsigned int count, unsigned int fillers)
{
	struct gnttab_unmap_grant_ref *ops = list_end;
	unsigned int i;

	ops -= count + fillers;
	for (i = 0; i < count + fillers; i++)
		ops[i] = (struct gnttab_unmap_grant_ref){
			.host_addr = i < count ? slot_address(words[2 * i + 1]) : 0,
			.handle = i < count ? words[2 * i] : INVALID_GRANT_HANDLE,
			.status = UNTOUCHED,
		};
	return ops;
}

/* unmap-grants REPLACE FLAW FILLERS (HANDLE SLOT)... -> STATUS PAUSED_AT STATUS... */
int ft_cmd_unmap_grants(struct ft_call *call)
{
	unsigned int i, count = (call->nr_in - 3) / 2, fillers = call->in[2];
	unsigned int cmd = call->in[0] ? GNTTABOP_unmap_and_replace : GNTTABOP_unmap_grant_ref;
	struct gnttab_unmap_grant_ref *ops;
	int err = call->in[2] > MAX_FILLERS ? -E2BIG : prepare(count);

	if (err)
		return err;
	ops = unmap_list(call->in + 3, count, fillers);

	/* The two calls' structures differ only in what this field means. */
	BUILD_BUG_ON(offsetof(struct gnttab_unmap_grant_ref, dev_bus_addr) !=
		     offsetof(struct gnttab_unmap_and_replace, new_addr));
	for (i = 0; cmd == GNTTABOP_unmap_and_replace && i < count; i++)
		ops[i].dev_bus_addr = slot_address(nr_used++);

	ft_watch_for_pause(__HYPERVISOR_grant_table_op, count + fillers);
	ft_reply(call, submit(cmd, ops, count + fillers, call->in[1]));
	ft_reply(call, ft_paused_at());

	for (i = 0; i < count; i++)
		ft_reply(call, ops[i].status);
	return 0;
}

static void unmap_half(unsigned int cpu, void *data)
{
	struct gnttab_unmap_grant_ref *ops = data;
	unsigned int half = ((struct gnttab_unmap_grant_ref *)list_end - ops) / 2;

	WARN_ON(submit(GNTTABOP_unmap_grant_ref, ops + cpu * half, half, SOUND));
}

/* unmap-halves (HANDLE SLOT)... -> STATUS... Two vCPUs take half of the list each. */
int ft_cmd_unmap_halves(struct ft_call *call)
{
	unsigned int i, count = call->nr_in / 2;
	struct gnttab_unmap_grant_ref *ops;
	int err = prepare(0);

	if (err)
		return err;
	ops = unmap_list(call->in, count, 0);
	err = ft_on_two_vcpus(unmap_half, ops);
	for (i = 0; i < count; i++)
		ft_reply(call, ops[i].status);
	return err;
}

static struct churner {
	struct gnttab_map_grant_ref maps[MAX_CHURNED];
	struct gnttab_unmap_grant_ref unmaps[MAX_CHURNED];
	unsigned long okay;
} churners[FT_NR_VCPUS];

static void churn(unsigned int cpu, void *data)
{
	struct churner *own = &churners[cpu];
	const struct ft_call *call = data;
	unsigned int i, count = call->nr_in - 2;
	unsigned long round;

	own->okay = 0;
	for (round = 0; round < call->in[1]; round++) {
		/* Each frame meets every pairing of read-only and writable. */
		for (i = 0; i < count; i++)
			own->maps[i] = (struct gnttab_map_grant_ref){
				.flags = GNTMAP_device_map |
					 ((round + i) & BIT(cpu) ? GNTMAP_readonly : 0),
				.ref = call->in[2 + i],
				.dom = call->in[0],
				.status = UNTOUCHED,
			};
		submit(GNTTABOP_map_grant_ref, own->maps, count, SOUND);

		for (i = 0; i < count; i++)
			own->unmaps[i] = (struct gnttab_unmap_grant_ref){
				.dev_bus_addr = own->maps[i].dev_bus_addr,
				.handle = own->maps[i].status ? INVALID_GRANT_HANDLE :
								own->maps[i].handle,
				.status = UNTOUCHED,
			};
		submit(GNTTABOP_unmap_grant_ref, own->unmaps, count, SOUND);

		for (i = 0; i < count; i++)
			own->okay += own->unmaps[i].status == GNTST_okay;
		cond_resched();
	}
}

/*
 * churn DOMID ROUNDS REFERENCE... -> OKAY
 *
 * Two vCPUs map and unmap the same grants, and count the pairs that succeed.
 */
int ft_cmd_churn(struct ft_call *call)
{
	int err = call->nr_in - 2 > MAX_CHURNED ? -E2BIG : ft_on_two_vcpus(churn, call);

	ft_reply(call, churners[0].okay + churners[1].okay);
	return err;
}

static void churn_apart(unsigned int cpu, void *data)
{
	const struct ft_call *call = data;
	unsigned long round;
	u32 handle;

	churners[cpu].okay = 0;
	for (round = 0; round < call->in[1]; round++)
		churners[cpu].okay += !ft_map_grant(call->in[0], call->in[2 + 2 * cpu], !cpu, &handle) &&
				      !ft_unmap_grant(handle, call->in[3 + 2 * cpu]);
}

/*
 * churn-apart DOMID ROUNDS REFERENCE FRAME REFERENCE FRAME -> OKAY
 *
 * The same with a grant for each vCPU: read-only for the first, writable for the second.
 */
int ft_cmd_churn_apart(struct ft_call *call)
{
	int err = ft_on_two_vcpus(churn_apart, call);

	ft_reply(call, churners[0].okay + churners[1].okay);
	return err;
}
