// SPDX-License-Identifier: GPL-2.0-only
/*
 * Time the allocation and freeing of a page table of each level, on load.
 *
 * Each iteration builds one table of each level in an address space that never
 * runs, and takes them down again. Xen hears nothing of an address space that
 * isn't pinned, so the first pass times Linux alone. The second pins it, and so
 * adds Xen's part: write protection, validation and any IOMMU work.
 *
 * One allocation may prepare the pages for many, and a median of single timings
 * would leave that work out. So the result is the median of the means of blocks.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/kallsyms.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pgalloc.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/sort.h>
#include <linux/timekeeping.h>

#include <xen/xen.h>

#define MAX_ITERATIONS	1000000
/* The kernel's batch of ready pages: in a block, each level pays for one batch. */
#define BLOCK		32

enum phase {
	PGD_ALLOC, PUD_ALLOC, PMD_ALLOC, PTE_ALLOC,
	PTE_FREE, PMD_FREE, PUD_FREE, PGD_FREE,
	CLOCK,		/* nothing: the cost of reading the clock */
	NR_PHASES
};

enum { MM_ALLOC_FN, PGD_ALLOC_FN, PGD_FREE_FN, PUD_ALLOC_FN, PMD_ALLOC_FN, PTE_ALLOC_FN, NR_FNS };

static const char *const function_names[NR_FNS] = {
	"mm_alloc", "pgd_alloc", "pgd_free", "__pud_alloc", "__pmd_alloc", "__pte_alloc",
};

static unsigned long functions[NR_FNS];
module_param_array(functions, ulong, NULL, 0);
MODULE_PARM_DESC(functions, "Addresses of the unexported functions, in the order of function_names");

#define unexported(index, name)	((typeof(&name))functions[index])

static unsigned int iterations = 1001;
module_param(iterations, uint, 0);
MODULE_PARM_DESC(iterations, "Tables of each level to time; rounded up to whole blocks");

static unsigned int blocks;

static unsigned long nanoseconds[2 * CLOCK];
module_param_array(nanoseconds, ulong, NULL, 0444);
MODULE_PARM_DESC(nanoseconds, "The result: each phase's time, without and then with Xen's part");

/* Add the time since the last lap. @times has a row for each phase, and a column for each block. */
static void lap(u64 *times, enum phase phase, u64 *last)
{
	u64 now = ktime_get_ns();

	times[phase * blocks] += now - *last;
	*last = now;
}

static int one_iteration(struct mm_struct *mm, bool pin, u64 *times)
{
	u64 last = ktime_get_ns();
	int err = -ENOMEM;
	struct page *pte;
	p4d_t *p4d;
	pud_t *pud;
	pmd_t *pmd;

	lap(times, CLOCK, &last);

	if (!unexported(PGD_ALLOC_FN, pgd_alloc)(mm))
		return err;
	if (pin)
		paravirt_enter_mmap(mm);
	lap(times, PGD_ALLOC, &last);

	p4d = p4d_offset(mm->pgd, 0);
	if (unexported(PUD_ALLOC_FN, __pud_alloc)(mm, p4d, 0))
		goto free_pgd;
	lap(times, PUD_ALLOC, &last);

	pud = pud_offset(p4d, 0);
	if (unexported(PMD_ALLOC_FN, __pmd_alloc)(mm, pud, 0))
		goto free_pud;
	lap(times, PMD_ALLOC, &last);

	pmd = pmd_offset(pud, 0);
	if (unexported(PTE_ALLOC_FN, __pte_alloc)(mm, pmd))
		goto free_pmd;
	lap(times, PTE_ALLOC, &last);
	err = 0;

	/* No CPU has used these tables, so there is no TLB flush or grace period to wait for. */
	pte = pmd_pgtable(*pmd);
	pmd_clear(pmd);
	paravirt_release_pte(page_to_pfn(pte));
	pte_free(mm, pte);
	mm_dec_nr_ptes(mm);
	lap(times, PTE_FREE, &last);
free_pmd:
	pud_clear(pud);
	paravirt_release_pmd(PHYS_PFN(__pa(pmd)));
	pmd_free(mm, pmd);
	mm_dec_nr_pmds(mm);
	lap(times, PMD_FREE, &last);
free_pud:
	p4d_clear(p4d);
	paravirt_release_pud(PHYS_PFN(__pa(pud)));
	pud_free(mm, pud);
	mm_dec_nr_puds(mm);
	lap(times, PUD_FREE, &last);
free_pgd:
	if (pin)
		paravirt_arch_exit_mmap(mm);
	unexported(PGD_FREE_FN, pgd_free)(mm, mm->pgd);
	lap(times, PGD_FREE, &last);
	return err;
}

static int compare_u64(const void *a, const void *b)
{
	return (*(const u64 *)a > *(const u64 *)b) - (*(const u64 *)a < *(const u64 *)b);
}

static u64 median(u64 *times, enum phase phase)
{
	u64 *row = times + phase * blocks;

	sort(row, blocks, sizeof(*row), compare_u64, NULL);
	return row[blocks / 2] / BLOCK;
}

static int one_pass(struct mm_struct *mm, bool pin, u64 *times, unsigned long *medians)
{
	u64 clock;

	memset(times, 0, NR_PHASES * blocks * sizeof(*times));
	for (unsigned int i = 0; i < blocks * BLOCK; i++) {
		u64 *column = times + i / BLOCK;
		int err = fatal_signal_pending(current) ? -EINTR : one_iteration(mm, pin, column);

		if (err)
			return err;
		cond_resched();
	}
	clock = median(times, CLOCK);
	for (enum phase phase = 0; phase < CLOCK; phase++)
		medians[phase] = max(median(times, phase), clock) - clock;
	return 0;
}

static bool functions_are_right(void)
{
	char name[KSYM_SYMBOL_LEN];

	for (int i = 0; i < NR_FNS; i++) {
		char *offset;

		sprint_symbol(name, functions[i]);
		offset = strstr(name, "+0x0/");
		if (offset)
			*offset = '\0';
		if (strcmp(name, function_names[i])) {
			pr_err("%s is not the start of %s\n", name, function_names[i]);
			return false;
		}
	}
	return true;
}

static int __init ptbench_init(void)
{
	struct mm_struct *mm;
	int err = -ENOMEM;
	pgd_t *own_pgd;
	u64 *times;

	if (!xen_pv_domain())
		return -ENODEV;
	if (!iterations || iterations > MAX_ITERATIONS || !functions_are_right())
		return -EINVAL;

	blocks = DIV_ROUND_UP(iterations, BLOCK);
	times = kvcalloc(NR_PHASES * blocks, sizeof(*times), GFP_KERNEL);
	if (!times)
		return err;
	mm = unexported(MM_ALLOC_FN, mm_alloc)();
	if (mm) {
		/* pgd_alloc() replaces mm->pgd, and mmput() must find the first one. */
		own_pgd = mm->pgd;
		err = one_pass(mm, false, times, nanoseconds) ?:
		      one_pass(mm, true, times, nanoseconds + CLOCK);
		mm->pgd = own_pgd;
		mmput(mm);
	}
	kvfree(times);
	return err;
}
module_init(ptbench_init);

static void __exit ptbench_exit(void)
{
}
module_exit(ptbench_exit);

MODULE_DESCRIPTION("Time the allocation and freeing of page tables in a Xen PV domain");
MODULE_LICENSE("GPL");
