// SPDX-License-Identifier: GPL-2.0-only
/* Finds the kernel's own frames: live tables, cached pages, pages given back. */
#include <linux/page_recycle.h>
#include <linux/pgalloc.h>
#include <linux/pid.h>
#include <linux/sched/mm.h>
#include <linux/sched/task.h>
#include <asm/desc.h>
#include <asm/xen/hypervisor.h>

#include "frametest.h"

/* The cache refills with this many pages. */
#define REFILL_ORDER	6
#define REFILL_PAGES	(1 << REFILL_ORDER)

/* So that one reply spans a full cache. */
#define SAMPLE_STRIDE	8

static struct page *bait;

static bool is_marked(struct page *page)
{
#ifdef CONFIG_XEN_PV_PTCACHE
	return test_bit(PG_xen_ptcache, (unsigned long *)&page->flags);
#else
	return false;
#endif
}

/* system -> GDT SHARED_INFO */
int ft_cmd_system(struct ft_call *call)
{
	ft_reply(call, PFN_DOWN(arbitrary_virt_to_machine(get_cpu_gdt_rw(0)).maddr));
	ft_reply(call, PFN_DOWN(xen_start_info->shared_info));
	return 0;
}

/* The tables that map the arguments of a process that is asleep. */
static int reply_tables(struct ft_call *call, struct mm_struct *mm)
{
	unsigned long address = mm->arg_start;
	void *user_pgd = (void *)page_private(virt_to_page(mm->pgd));
	p4d_t *p4d = p4d_offset(pgd_offset(mm, address), address);
	pud_t *pud;
	pmd_t *pmd;

	if (!user_pgd || !p4d_present(*p4d))
		return -EFAULT;
	pud = pud_offset(p4d, address);
	if (!pud_present(*pud))
		return -EFAULT;
	pmd = pmd_offset(pud, address);
	if (!pmd_present(*pmd))
		return -EFAULT;

	ft_reply(call, virt_to_mfn(pte_offset_kernel(pmd, address)));
	ft_reply(call, virt_to_mfn(pmd));
	ft_reply(call, virt_to_mfn(pud));
	ft_reply(call, virt_to_mfn(mm->pgd));
	ft_reply(call, virt_to_mfn(user_pgd));
	return 0;
}

/* tables PID -> PTE PMD PUD PGD USER_PGD */
int ft_cmd_tables(struct ft_call *call)
{
	struct pid *pid = find_get_pid(call->in[0]);
	struct task_struct *task = get_pid_task(pid, PIDTYPE_PID);
	struct mm_struct *mm;
	int err;

	put_pid(pid);
	if (!task)
		return -ESRCH;
	mm = get_task_mm(task);
	put_task_struct(task);
	if (!mm)
		return -ESRCH;

	mmap_read_lock(mm);
	err = reply_tables(call, mm);
	mmap_read_unlock(mm);
	mmput(mm);
	return err;
}

/* marked FRAME... -> FRAME...: those that Linux has flagged as marked */
int ft_cmd_marked(struct ft_call *call)
{
	unsigned int i;

	for (i = 0; i < call->nr_in; i++) {
		struct page *page = ft_page(call->in[i]);

		if (page && is_marked(page))
			ft_reply(call, call->in[i]);
	}
	return 0;
}

static bool is_cached(struct page *page)
{
	return page && is_marked(page) && !page_ref_count(page);
}

/* cached [FRAME...] -> FRAME...: marked pages that nobody uses, listed or a sample */
int ft_cmd_cached(struct ft_call *call)
{
	unsigned long i;

	for (i = 0; i < call->nr_in; i++)
		if (is_cached(ft_page(call->in[i])))
			ft_reply(call, call->in[i]);
	if (call->nr_in)
		return 0;

	for (i = 0; i < node_end_pfn(0) && call->nr_out < FT_MAX_WORDS; i += SAMPLE_STRIDE)
		if (is_cached(pfn_to_online_page(i)))
			ft_reply(call, pfn_to_mfn(i));
	return 0;
}

static bool is_listed(struct ft_call *call, struct page *page)
{
	unsigned long mfn = ft_mfn(page);
	unsigned int i;

	for (i = 0; i < call->nr_in; i++)
		if (call->in[i] == mfn)
			return true;
	return false;
}

/*
 * claim FRAME... -> FRAME...
 *
 * Takes all free memory from the page allocator, as any driver might, and
 * holds on to the pages that are listed.
 */
int ft_cmd_claim(struct ft_call *call)
{
	struct page *page, *next;
	LIST_HEAD(others);

	while (call->nr_out < call->nr_in) {
		/* Never reclaim: that would shrink the cache. */
		page = alloc_page(__GFP_NOWARN | __GFP_NOMEMALLOC);
		if (!page)
			break;
		if (is_listed(call, page)) {
			ft_hold(page);
			ft_reply(call, ft_mfn(page));
		} else {
			list_add(&page->lru, &others);
		}
	}

	list_for_each_entry_safe(page, next, &others, lru)
		__free_page(page);
	return 0;
}

/* bait -> FRAME...: pages for the cache's next refill */
int ft_cmd_bait(struct ft_call *call)
{
	unsigned int i;

	if (bait)
		return -EBUSY;
	bait = alloc_pages(GFP_KERNEL | __GFP_ZERO, REFILL_ORDER);
	if (!bait)
		return -ENOMEM;
	split_page(bait, REFILL_ORDER);

	for (i = 0; i < REFILL_PAGES; i++)
		ft_reply(call, ft_mfn(bait + i));
	return 0;
}

/*
 * drop-bait
 *
 * Frees those pages, which puts them first on this CPU's free list, and makes
 * tables until the cache has refilled from there.
 */
int ft_cmd_drop_bait(struct ft_call *call)
{
	struct page *page, *next;
	LIST_HEAD(tables);
	unsigned int i;

	if (!bait)
		return -EINVAL;

	migrate_disable();
	for (i = 0; i < REFILL_PAGES; i++)
		__free_page(bait + i);
	for (i = 0; i < 16 * REFILL_PAGES; i++) {
		page = ptdesc_page(pagetable_alloc_level(0, current->mm, GFP_PGTABLE_KERNEL));
		if (!page)
			break;
		list_add(&page->lru, &tables);
		if (page >= bait && page < bait + REFILL_PAGES)
			break;
	}
	migrate_enable();

	list_for_each_entry_safe(page, next, &tables, lru)
		__free_page(page);
	bait = NULL;
	return 0;
}
