# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster patches check` passes the supported releases, and doubts each assumption once it is broken."""

import re

import pytest

from pibooster import cli
from pibooster.build import check, parts, releases, series, trial
from pibooster.build.assumptions import ASSUMPTIONS, of_series
from pibooster.build.ctree import CTree
from pibooster.paths import series_dir

from tests.series.trees import ALL_SERIES, source_of

XEN_MM, ALLOCATOR, PGALLOC = "xen/arch/x86/mm.c", "mm/page_alloc.c", "include/asm-generic/pgalloc.h"
XEN_OPS = "arch/x86/xen/xen-ops.h"


def function(code: str) -> tuple[str, str]:
    return r"\Z", f"\nvoid novel(void)\n{{\n\t{code};\n}}\n"


#: Words of an assumption, a file, a pattern in it, and what replaces that. MARK is the mark's bit.
BREAKS = {
    "xen": [
        ("is counted", "xen/drivers/passthrough/amd/iommu_cmd.c", *function("invalidate_iommu_all(iommu)")),
        ("PGC_ bit", "xen/arch/x86/include/asm/mm.h", r"\Z", "#define PGC_novel PG_mask(1, MARK)\n"),
        ("PGC_ bit", "xen/arch/x86/include/asm/mm.h", r"\Z", "#define PGC_novel PG_mask(3, MARK_1)\n"),
        ("every promotion", XEN_MM, "iommu_legacy_unmap", "iommu_unmap"),
        ("every promotion", XEN_MM, *function("validate_page(page, type, 0)")),
        ("Every frame", XEN_MM, r"cleanup_page_mappings\(page\)", "0"),
        ("Every frame", "xen/common/memory.c", *function("page_set_owner(page, d)")),
        ("MMUEXT", "xen/include/public/xen.h", r"\Z", "#define MMUEXT_NOVEL 0x50420001\n"),
    ],
    "linux": [
        ("PG_arch_3", "arch/x86/Kconfig", r"\Z", "\tselect ARCH_USES_PG_ARCH_3\n"),
        ("PG_arch_3", "include/linux/page-flags.h", "\tPG_lru,", "\tPG_lru,\n\tPG_novel,"),
        ("PG_reclaim", "include/linux/mm.h", r"\Z", "enum { PT_novel = PG_reclaim };\n"),
        ("PG_private_2 is free", "include/linux/mm_types.h", r"\Z", "enum { PT_novel = PG_private_2 };\n"),
        ("PG_private_2 is free", "include/linux/page-flags.h", "1UL << PG_private_2", "1UL << PG_novel"),
        ("plain word", "include/linux/mm_types.h", "unsigned long flags;", "novel_t flags;"),
        ("sets the reference count", ALLOCATOR, r"set_page_refcounted\(page\);", ""),
        ("Every free", ALLOCATOR, *function("free_one_page(zone, page, pfn, 0, 0)")),
        ("through the hooks", PGALLOC, *function("pagetable_alloc_noprof(gfp, 0)")),
        ("PGD", "arch/x86/include/asm/pgalloc.h", "PGD_ALLOCATION_ORDER", "novel"),
        ("frees no table", "mm/memory.c", r"tlb_flush_mmu\(tlb\);", "pte_free_tlb(tlb, table, addr);"),
        ("PageTable()", PGALLOC, r"return ptdesc_address\(", "pagetable_pte_ctor(ptdesc); return ("),
        ("Batches begin", "mm/memory.c", "arch_enter_lazy_mmu_mode", "novel"),
        ("move_ptes()", "mm/mremap.c", "ptep_get_and_clear", "get_and_clear_ptes"),
        ("ENDBR", "arch/x86/include/asm/linkage.h", r"\\\n\tENDBR", ""),
        ("devmap", "arch/x86/include/asm/pgtable_types.h", "_PAGE_DEVMAP", "_PAGE_NOVEL"),
        ("submits a batch", XEN_OPS, "unsigned mode", "bool flush"),
        ("No table has PG_private_2", "include/linux/page-flags.h", "1UL << PG_private_2", "0"),
        ("No table has PG_active", "include/linux/mm.h", r"\Z", "enum { PT_novel = PG_active };\n"),
        ("frozen", ALLOCATOR, r"set_page_private\(page, 0\);", "set_page_refcounted(page);"),
        ("Each free", ALLOCATOR, *function("__free_frozen_pages(page, 0, FPI_PREPARED)")),
        ("No new function", PGALLOC, *function("pagetable_alloc_noprof(gfp, 0)")),
        ("only clears", "mm/memory.c", r"nr \+= zap_nonpresent_ptes", "pte_free_tlb"),
        ("says that it is one", PGALLOC, "ptdesc_set_kernel", "novel"),
        ("Lazy mode", "mm/memory.c", "lazy_mmu_mode_enable", "novel"),
        ("whether to flush", XEN_OPS, "bool flush", "unsigned mode"),
    ],
}


@pytest.mark.parametrize(("project", "release"), ALL_SERIES)
def test_a_supported_release_passes(project, release, capsys):
    status = cli.main(["patches", "check", project, str(source_of(project, release).path)])
    output = capsys.readouterr().out
    assert status == 0, output
    assert len(re.findall(r"^    applies ", output, re.MULTILINE)) == len(
        series.names(series_dir(project, release))
    )
    for assumption in of_series(project, release):
        assert f"seems true   {assumption.statement}\n" in output


@pytest.mark.parametrize(("project", "release"), ALL_SERIES)
def test_just_the_parts_that_a_tree_has_are_recognised(project, release, tmp_path):
    whole = parts.read(series_dir(project, release))
    patches, source = parts.patches_of(whole), source_of(project, release).path
    for number, taken in enumerate([parts.with_needs(whole, ["backends"]), whole]):
        series.copy_files(series.touched(patches), source, tmp_path / str(number))
        series.stage(parts.patches_of(taken), source, tmp_path / str(number))
        present = trial.take_off(patches, tmp_path / str(number))
        assert [p.label for p in patches if p in present] == [p.label for p in parts.patches_of(taken)]


@pytest.mark.parametrize(
    ("project", "words", "file", "pattern", "replacement"),
    [pytest.param(project, *one, id=one[0]) for project, breaks in BREAKS.items() for one in breaks],
)
def test_control_a_broken_assumption_is_doubted(project, words, file, pattern, replacement, tmp_path):
    (assumption,) = (one for one in ASSUMPTIONS[project] if words in one.statement)
    release = assumption.release or releases.SERIES[project][0]
    source, added = (
        source_of(project, release).path,
        check.added_lines(series.read(series_dir(project, release))),
    )
    if mark := re.search(r"define PGC_semiwr +PG_mask\(1, (\d+)\)", added):
        replacement = replacement.replace("MARK_1", str(int(mark[1]) + 1)).replace("MARK", mark[1])
    broken, count = re.subn(pattern, replacement, (source / file).read_text())
    assert count
    (tmp_path / "broken").write_text(broken)
    assert assumption.doubts(CTree(source, {file: tmp_path / "broken"}), added)


@pytest.mark.parametrize("project", ASSUMPTIONS)
def test_every_assumption_has_a_control(project):
    for assumption in ASSUMPTIONS[project]:
        assert any(words in assumption.statement for words, *_ in BREAKS[project]), assumption.statement
