# SPDX-License-Identifier: GPL-2.0-only
"""What the series assume of the code around them, and what a program can see of that in a tree.

These look for names. One that finds nothing proves nothing, and one that finds something may be harmless.
The lists of known names are those of the supported releases: extend one only after reading the new code.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pibooster.build.ctree import CTree, NotFoundError

#: Given the tree without the series, and the lines that the series adds, yields what speaks against.
Probe = Callable[[CTree, str], Iterator[str]]


@dataclass(frozen=True)
class Assumption:
    parts: Sequence[str]  #: those that rest on it
    statement: str
    probes: Sequence[Probe]
    release: str | None = None  #: if only one release's series rests on it

    def doubts(self, tree: CTree, added: str) -> list[str]:
        found: list[str] = []
        for probe in self.probes:
            try:
                found += probe(tree, added)
            except NotFoundError as error:
                found.append(str(error))
        return list(dict.fromkeys(found))


def _calls(file: str, function: str, callee: str) -> Probe:
    def probe(tree: CTree, _: str) -> Iterator[str]:
        if not re.search(rf"\b{callee}\s*\(", tree.body(file, function)):
            yield f"{function}() in {file} doesn't call {callee}()"

    return probe


def _avoids(file: str, function: str, pattern: str) -> Probe:
    def probe(tree: CTree, _: str) -> Iterator[str]:
        if found := sorted(set(re.findall(pattern, tree.body(file, function)))):
            yield f"{function}() in {file} has {', '.join(found)}"

    return probe


def _has(file: str, pattern: str, otherwise: str) -> Probe:
    def probe(tree: CTree, _: str) -> Iterator[str]:
        if not re.search(pattern, tree.text(file)):
            yield f"{otherwise} in {file}"

    return probe


def _only_in_files(pattern: str, globs: Sequence[str], known: str = "") -> Probe:
    def probe(tree: CTree, _: str) -> Iterator[str]:
        for file in tree.files_with(pattern, *globs):
            if file not in known.split():
                yield f"{file} has {', '.join(sorted(set(re.findall(pattern, tree.text(file)))))}"

    return probe


def _only_in_functions(pattern: str, does: str, globs: Sequence[str], known: str) -> Probe:
    def probe(tree: CTree, _: str) -> Iterator[str]:
        users = tree.users(pattern, *globs)
        if not users:
            yield f"no function {does} in the known way"
        for function, file in users.items():
            if function not in known.split():
                yield f"{function}() in {file} {does}, and is new"

    return probe


def _pgc_flags(code: str) -> dict[str, int]:
    found = re.findall(r"define\s+(PGC_\w+)\s+PG_mask\((\d+),\s*(\d+)\)", code)
    found += [(name, "1", bit) for name, bit in re.findall(r"define\s+_(PGC_\w+)\s+PG_shift\((\d+)\)", code)]
    return {name: int(value) << (64 - int(position)) for name, value, position in found}


def _marks_bit_is_free(tree: CTree, added: str) -> Iterator[str]:
    file = "xen/arch/x86/include/asm/mm.h"
    mark, flags = _pgc_flags(added).get("PGC_semiwr"), _pgc_flags(tree.text(file))
    if not mark or not flags:
        raise NotFoundError(f"the series or {file} doesn't define its PGC_ flags with PG_mask()")
    yield from (f"{name} in {file} has that bit" for name, bits in flags.items() if bits & mark)


def _sub_ops(code: str) -> dict[str, int]:
    found = re.findall(r"define\s+(MMUEXT_\w+)\s+\(?(0x[0-9a-fA-F]+|[1-9]\d*|0)", code)
    return {name: int(number, 0) for name, number in found}


def _sub_ops_are_unused(tree: CTree, added: str) -> Iterator[str]:
    ours = {number: name for name, number in _sub_ops(added).items()}
    for file in tree.files_with("MMUEXT_", "xen/include/public/**/*.h"):
        for name, number in _sub_ops(tree.text(file)).items():
            if number in ours:
                yield f"{name} in {file} has the number of {ours[number]}"


def _no_more_page_flags(tree: CTree, _: str) -> Iterator[str]:
    file, in_supported_release = "include/linux/page-flags.h", 25
    flags = re.search(r"enum pageflags \{(.*?)__NR_PAGEFLAGS", tree.text(file), re.DOTALL)
    if not flags:
        raise NotFoundError(f"{file} has no enum pageflags")
    if (count := len(re.findall(r"^\s*PG_\w+,", flags[1], re.MULTILINE))) > in_supported_release:
        yield f"{file} has {count} flags, not {in_supported_release}: PG_arch_3 may cost MGLRU a bit"


def _new_pages_are_counted(tree: CTree, _: str) -> Iterator[str]:
    """Linux 6.12 has moved that from the second function to the first, which calls it."""
    bodies = (tree.body(_ALLOCATOR, function) for function in ("prep_new_page", "post_alloc_hook"))
    if not any("set_page_refcounted(" in body for body in bodies):
        yield f"neither it nor post_alloc_hook() in {_ALLOCATOR} calls set_page_refcounted()"


_XEN_MM = "xen/arch/x86/mm.c"
_XEN_CODE = ("xen/arch/x86/**/*.[ch]", "xen/common/**/*.c", "xen/drivers/passthrough/**/*.c")
_XEN = (
    Assumption(
        ["counters"],
        "Every IOTLB flush is counted",
        [
            _only_in_functions(
                r"\b(TYPE_INVAL_IOTLB|DMA_TLB_IVT|IOMMU_CMD_INVALIDATE_IOMMU_(PAGES|ALL))\b"
                r"|\b(invalidate_iommu_(pages|all)|queue_invalidate_iotlb_sync)\(",
                "flushes an IOTLB",
                ["xen/drivers/passthrough/**/*.c"],
                "vtd_flush_iotlb_reg queue_invalidate_iotlb_sync flush_iotlb_qi invalidate_iommu_pages "
                "invalidate_iommu_all _amd_iommu_flush_pages amd_iommu_flush_device "
                "amd_iommu_flush_all_caches guest_iommu_process_command",
            )
        ],
    ),
    Assumption(["cache"], "The mark's PGC_ bit is free", [_marks_bit_is_free]),
    Assumption(
        ["cache"],
        "_get_page_type() unmaps and flushes on every promotion",
        [
            _calls(_XEN_MM, "_get_page_type", "iommu_legacy_unmap"),
            _calls("xen/drivers/passthrough/iommu.c", "iommu_legacy_unmap", "iommu_iotlb_flush"),
            _only_in_functions(r"\bvalidate_page\(", "validates a table", [_XEN_MM], "_get_page_type"),
        ],
    ),
    Assumption(
        ["fixes", "cache"],
        "Every frame comes through assign_pages() and leaves through cleanup_page_mappings()",
        [
            _calls(_XEN_MM, "put_page", "cleanup_page_mappings"),
            _calls(_XEN_MM, "steal_page", "cleanup_page_mappings"),
            _only_in_functions(
                r"\bpage_set_owner\(",
                "changes a frame's owner",
                _XEN_CODE,
                "assign_pages steal_page assign_io_page share_xen_page_with_guest alloc_heap_pages "
                "init_free_page_fields mark_page_free prepare_staticmem_pages page_make_sharable "
                "page_make_private hap_free_p2m_page shadow_free shadow_free_p2m_page shadow_set_allocation "
                "shadow_enable shadow_teardown gnttab_unpopulate_status_frames "
                "share_xenoprof_page_with_guest",
            ),
        ],
    ),
    Assumption(["cache", "fastpaths"], "The new MMUEXT numbers are unused", [_sub_ops_are_unused]),
)

_ALLOCATOR = "mm/page_alloc.c"
_PGALLOC = "include/asm-generic/pgalloc.h"
_X86 = ("arch/x86/**/*.[ch]", "arch/x86/**/Kconfig*")
_XEN_OPS = "arch/x86/xen/xen-ops.h"
_TABLE_MAKERS = (_PGALLOC, "arch/x86/include/asm/pgalloc.h", "arch/x86/mm/pgtable.c")
_ALLOCATES = r"\b(?:pagetable_alloc|alloc_pages?|__get_free_pages?|get_zeroed_page)(?:_noprof)?\("
_FREES_A_TABLE = r"\w*(?:free_pte|pte_free|reclaim_pt|table_reclaim)\w*"
_LINUX = (
    Assumption(
        ["cache"],
        "PG_arch_3 is free on x86, and there is room for it",
        [
            _has("include/linux/page-flags.h", r"\bPG_arch_3\b", "there is no PG_arch_3"),
            _only_in_files(r"\w*PG_(?:arch|ARCH)_3\b", _X86),
            _no_more_page_flags,
        ],
        "6.12",
    ),
    Assumption(
        ["cache"],
        "PG_uptodate, PG_workingset, PG_reclaim and PG_owner_2 are free on tables",
        [
            _only_in_files(
                r"\bPG_(?:uptodate|workingset|reclaim|owner_2)\b",
                [*_X86, "include/asm-generic/*.h", "include/linux/mm.h", "include/linux/mm_types.h"],
            )
        ],
    ),
    Assumption(
        ["cache"],
        "page->flags is a plain word",
        [_has("include/linux/mm_types.h", r"struct page \{\s*unsigned long flags;", "it has another type")],
        "6.12",
    ),
    Assumption(["cache"], "prep_new_page() sets the reference count", [_new_pages_are_counted], "6.12"),
    Assumption(
        ["cache"],
        "Every free passes free_pages_prepare()",
        [
            _calls(_ALLOCATOR, "free_pages_prepare", "debug_pagealloc_unmap_pages"),
            _only_in_functions(
                r"\b(?:(?:__)?free_one_page|free_unref_page_commit)\(",
                "frees pages",
                [_ALLOCATOR],
                "__free_pages_ok free_unref_page free_unref_folios free_pcppages_bulk split_large_buddy "
                "__putback_isolated_page put_page_back_buddy",
            ),
        ],
        "6.12",
    ),
    Assumption(
        ["cache"],
        "Every level of user table is allocated through the hooks",
        [
            _calls("arch/x86/mm/pgtable.c", "_pgd_alloc", "__get_free_pages"),
            _only_in_functions(
                _ALLOCATES,
                "allocates a table",
                _TABLE_MAKERS,
                "__pte_alloc_one_kernel_noprof __pte_alloc_one_noprof pmd_alloc_one_noprof "
                "__pud_alloc_one_noprof p4d_alloc_one _pgd_alloc preallocate_pmds pud_free_pmd_page",
            ),
        ],
        "6.12",
    ),
    Assumption(
        ["cache"],
        "A PGD takes two pages even without PTI; otherwise the patch for that is needless",
        [
            _has(
                "arch/x86/include/asm/pgalloc.h",
                r"define PGD_ALLOCATION_ORDER 1",
                "PGD_ALLOCATION_ORDER isn't defined as 1",
            )
        ],
        "6.12",
    ),
    Assumption(
        ["fastpaths"],
        "zap_pte_range() frees no table; otherwise unmapping in runs would free one with live entries",
        [_avoids("mm/memory.c", "zap_pte_range", _FREES_A_TABLE)],
        "6.12",
    ),
    Assumption(
        ["fastpaths"],
        "Kernel PTE tables aren't PageTable(); otherwise direct stores would reach pinned ones",
        [_avoids(_PGALLOC, "__pte_alloc_one_kernel_noprof", r"\w*_ctor\b")],
        "6.12",
    ),
    Assumption(
        ["fastpaths"],
        "Batches begin with arch_enter_lazy_mmu_mode()",
        [_calls("mm/memory.c", "copy_pte_range", "arch_enter_lazy_mmu_mode")],
        "6.12",
    ),
    Assumption(
        ["fastpaths"],
        "xen_mc_issue(0) submits a batch",
        [_has(_XEN_OPS, r"xen_mc_issue\(unsigned mode\)", "it takes no lazy mode")],
        "6.12",
    ),
    Assumption(
        ["fastpaths"],
        "move_ptes() moves one entry at a time",
        [_calls("mm/mremap.c", "move_ptes", "ptep_get_and_clear")],
        "6.12",
    ),
    Assumption(
        ["fastpaths"],
        "SYM_FUNC_START emits ENDBR",
        [
            _has(
                "arch/x86/include/asm/linkage.h",
                r"define SYM_FUNC_START\(name\)(?:.*\\\n)*.*ENDBR",
                "its definition has no ENDBR",
            )
        ],
        "6.12",
    ),
    Assumption(
        ["fastpaths"],
        "x86 has a devmap bit; otherwise the hunks for it are needless",
        [_has("arch/x86/include/asm/pgtable_types.h", r"\b_PAGE_DEVMAP\b", "there is no _PAGE_DEVMAP")],
        "6.12",
    ),
    Assumption(
        ["ready"],
        "PG_private_2 is free on tables, and no other page is freed with it",
        [
            _only_in_files(
                r"\bPG_private_2\b", [*_X86, "include/asm-generic/*.h", "include/linux/mm_types.h"]
            ),
            _has(
                "include/linux/page-flags.h",
                r"define PAGE_FLAGS_CHECK_AT_FREE(?:.*\\\n)*.*\bPG_private_2\b",
                "PAGE_FLAGS_CHECK_AT_FREE lacks it",
            ),
        ],
        "6.12",
    ),
)


def _flag_is_spare(flag: str) -> list[Probe]:
    return [
        _only_in_files(rf"\b{flag}\b", [*_X86, "include/asm-generic/*.h", "include/linux/mm.h"]),
        _has(
            "include/linux/page-flags.h",
            rf"define PAGE_FLAGS_CHECK_AT_FREE(?:.*\\\n)*.*\b{flag}\b",
            f"PAGE_FLAGS_CHECK_AT_FREE lacks {flag}",
        ),
    ]


_MEMORY = "mm/memory.c"
_LINUX_7_3 = (
    (["cache"], "No table has PG_private_2, and no page is freed with it", _flag_is_spare("PG_private_2")),
    (["ready"], "No table has PG_active, and no page is freed with it", _flag_is_spare("PG_active")),
    (
        ["cache"],
        "prep_new_page() leaves the page frozen",
        [_avoids(_ALLOCATOR, name, "set_page_refcounted") for name in ("prep_new_page", "post_alloc_hook")],
    ),
    (
        ["cache"],
        "Each free passes __free_pages_prepare()",
        [
            _calls(_ALLOCATOR, "__free_pages_prepare", "debug_pagealloc_unmap_pages"),
            _only_in_functions(
                r"\b(?:(?:__)?free_one_page|free_frozen_page_commit|add_page_to_zone_llist)\(|\bFPI_PREPARED\b",
                "frees pages",
                [_ALLOCATOR],
                "__free_pages_ok __free_frozen_pages free_unref_folios free_pcppages_bulk split_large_buddy "
                "free_one_page __putback_isolated_page put_page_back_buddy __free_pages_prepare "
                "free_prepared_contig_range",
            ),
        ],
    ),
    (
        ["cache"],
        "No new function allocates user tables",
        [
            _only_in_functions(
                _ALLOCATES,
                "allocates a table",
                _TABLE_MAKERS,
                "__pte_alloc_one_kernel_noprof __pte_alloc_one_noprof pmd_alloc_one_noprof "
                "__pud_alloc_one_noprof __p4d_alloc_one_noprof __pgd_alloc_noprof preallocate_pmds",
            )
        ],
    ),
    (
        ["fastpaths"],
        "do_zap_pte_range() only clears entries, and its caller frees the table",
        [
            _calls(_MEMORY, "zap_pte_range", "do_zap_pte_range"),
            _avoids(_MEMORY, "do_zap_pte_range", _FREES_A_TABLE),
        ],
    ),
    (
        ["fastpaths"],
        "A kernel PTE table says that it is one; otherwise direct stores would reach pinned ones",
        [_calls(_PGALLOC, "__pte_alloc_one_kernel_noprof", "ptdesc_set_kernel")],
    ),
    (
        ["fastpaths"],
        "Lazy mode begins with lazy_mmu_mode_enable()",
        [_calls(_MEMORY, "copy_pte_range", "lazy_mmu_mode_enable")],
    ),
    (
        ["fastpaths"],
        "xen_mc_issue() is told whether to flush; otherwise batches wouldn't be submitted",
        [_has(_XEN_OPS, r"xen_mc_issue\(bool flush\)", "it takes something else")],
    ),
)

ASSUMPTIONS = {"xen": _XEN, "linux": (*_LINUX, *(Assumption(*row, "7.3") for row in _LINUX_7_3))}


def of_series(project: str, release: str) -> list[Assumption]:
    return [one for one in ASSUMPTIONS[project] if one.release in (None, release)]
