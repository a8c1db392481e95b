// SPDX-License-Identifier: GPL-2.0-only
/*
 * Refers to each inline helper that the series changes and that a module can use on a stock
 * kernel, and to those built on them. It is linked, and never loaded.
 */
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pgtable.h>
#include <linux/pgalloc.h>
#include <linux/version.h>

/* Taking a helper's address makes the compiler emit all its branches. */
static const void *const helpers[] __used = {
	ptep_set_wrprotect,
	wrprotect_ptes,
	ptep_get_and_clear,
	ptep_get_and_clear_full,
	get_and_clear_full_ptes,
	clear_full_ptes,
	set_ptes,
	ptep_modify_prot_start,
	ptep_modify_prot_commit,
	pmd_trans_huge,
	pud_trans_huge,
#ifdef CONFIG_ARCH_HAS_PTE_DEVMAP
	pmd_devmap,
	pud_devmap,
#endif
	pud_leaf,
#if LINUX_VERSION_MAJOR < 7	/* There it needs init_mm, which is not exported. */
	__pte_alloc_one_noprof,
#endif
};

MODULE_DESCRIPTION("Uses the inline page-table helpers");
MODULE_LICENSE("GPL");
