# SPDX-License-Identifier: GPL-2.0-only
"""The parser of boot options agrees with what a booted Xen and Linux do with the same words.

Each boot tries one spelling of every option. Linux doesn't show whether its fast paths are on, so a
parameter that it does show, and reads with the same function, stands in for that one.
"""

import json
import re

import pytest

from pibooster.host import boot_options

DUMP = "printk.always_kmsg_dump"
CASES = {
    "underscores": (
        "dom0_iommu=strict iommu=dom0_strict pv_fastpath=no spec_ctrl=no",
        "printk.always-kmsg-dump=1",
    ),
    "none": (
        "dom0-iommu=none dom0-iommu=strict no-pv-fastpath spec-ctrl=disable",
        f"{DUMP}=On {DUMP}=0",
    ),
    "refused": (
        "iommu=dom0-strict dom0-iommu=relaxed,no-strict=1 pv-fastpath=0 pv-fastpath=Yes "
        "no-spec-ctrl spec-ctrl=yes",
        f'"{DUMP}=True" {DUMP}=disable note="a {DUMP}=0"',
    ),
    "undone": (
        "dom0-iommu=strict,passthrough iommu=no-dom0-strict no-pv-fastpath=no spec-ctrl=no,branch-harden",
        f'note="a -- b" {DUMP}="y" -- {DUMP}=n',
    ),
    "cut-off": (
        f'dom0-iommu="strict" dom0-iommu={"map-reserved," * 9}strict no-spec-ctrl=no -- pv-fastpath=no',
        f"{DUMP}=enable",
    ),
}
ASK_XEN = "from pibooster.host.libraries import hypercall; print(hypercall.fast_paths())"


@pytest.mark.slow
@pytest.mark.parametrize(("xen_args", "linux_args"), CASES.values(), ids=CASES)
def test_the_parser_agrees_with_the_running_system(boot, xen_args, linux_args):
    lab = boot(
        linux="stock", dom0_iommu="relaxed", mitigations=True, xen_args=(xen_args,), linux_args=(linux_args,)
    )
    log, dom0 = lab.xen_log(), lab.dom0
    real = {
        "mode": re.search(r"Dom0 mode: (\w+)", log)[1].lower(),
        "fast paths": dom0.run(["python3", "-c", ASK_XEN]).stdout.strip(),
        # The one mitigation that is on by default whatever the CPU.
        "mitigations": "BRANCH_HARDEN" in re.search(r"Xen settings: .*", log)[0],
        "linux": dom0.get(f"/sys/module/{DUMP.replace('.', '/parameters/')}") == b"Y\n",
    }
    command_line, kernel = (
        dom0.get(f"/proc/{name}").decode() for name in ("cmdline", "sys/kernel/osrelease")
    )
    assert real == {
        "mode": boot_options.dom0_iommu_mode(lab.xen_command_line),
        "fast paths": str(boot_options.xen_fast_paths(lab.xen_command_line)),
        "mitigations": boot_options.xen_mitigations(lab.xen_command_line),
        "linux": boot_options.linux_boolean(command_line, kernel, DUMP, default=False),
    }
    assert (dom0.counters()["xen.domain.0.cause-type"] > 0) == (real["mode"] == "strict")
    facts = json.loads(dom0.run("pibooster doctor --json --seconds 0").stdout)["facts"]
    assert (facts["dom0_iommu"], str(facts["xen_fast_paths"])) == (real["mode"], real["fast paths"])
