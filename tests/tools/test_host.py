# SPDX-License-Identifier: GPL-2.0-only
"""The host commands and the stress tool tell the truth in each of the lab's configurations."""

import gzip
import json
import re
import signal
from types import SimpleNamespace

import pytest

from pibooster import build
from pibooster.host.doctor.remedies import for_faults
from pibooster.host.xen_log import Faults, Kind
from pibooster.lab import DomuConfig
from pibooster.lab.config import DOM0_ADDRESS
from pibooster.lab.logs import DMA_FAULT

from tests.support import traffic

AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups "
IOMMU_NAMES = {"vtd": "VT-d", "amd": "AMD-Vi"}
TX_COPY = "/sys/module/xen_netback/parameters/tx_copy"
PERSISTENT = "/sys/module/xen_blkback/parameters/feature_persistent"
#: Stops the process named in /tmp/doctor once it is in system call 230, clock_nanosleep().
STOP_ASLEEP = """until [ -s /tmp/doctor ]; do sleep 0.1; done; read pid </tmp/doctor
    while read call rest </proc/$pid/syscall && [ $call != 230 ]; do sleep 0.1; done; kill -STOP $pid"""


def report(target, command):
    return json.loads(target.run(f"pibooster {command} --json").stdout)


def refusal(target, command):
    result = target.run(command, check=False)
    assert result.status == 1, result.tail()
    return result.stderr


def diagnosis(target, *facts):
    doctor = report(target, "doctor --seconds 1")
    assert doctor["facts"]["unreadable"] == []
    return doctor["verdict"], *(doctor["facts"][name] for name in facts)


def watch(target, options=""):
    output = target.run(f"pibooster watch --json {options}").stdout
    return [json.loads(line) for line in output.splitlines()]


class TestPatchedStrictDom0:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, class_boot):
        return class_boot()

    def test_doctor(self, lab):
        found = diagnosis(lab.dom0, "xen", "linux", "dom0_iommu", "firmware_iommu", "iommu_faults")
        assert found == ("gaining", "patched", "patched", "strict", IOMMU_NAMES[lab.config.iommu], [])

    def test_status_agrees_with_the_counters(self, lab):
        before = lab.dom0.counters()
        status = report(lab.dom0, "status")
        lab.dom0.run("pibooster status --prometheus --output /tmp/pibooster.prom")
        after = lab.dom0.counters()
        key = "xen.domain.0.flushes"
        assert 0 < before[key] <= status["xen"]["domains"]["0"]["flushes"] <= after[key]
        assert before["ptcache.hits"] < status["cache"]["hits"] < after["ptcache.hits"]
        metrics = lab.dom0.get("/tmp/pibooster.prom")
        assert b"\npibooster_ptcache_enabled 1\n" in metrics
        assert b'{domid="0",name="Domain-0",cause="type"}' in metrics

    def test_the_running_xen_is_known_by_its_image(self, lab, xen_release):
        def reboot_required(image):
            for name in ("xen.gz", "xen-counters.gz"):
                lab.dom0.put(f"/boot/pibooster/{name}", gzip.compress(image, 1))
            return report(lab.dom0, "status")["reboot_required"]["xen"]

        lab.dom0.run("mkdir -p /boot/pibooster")
        try:
            assert not reboot_required(build.xen("patched", xen_release).image.read_bytes())
            assert reboot_required(b"another build")
        finally:
            lab.dom0.run("rm -r /boot/pibooster")

    def test_a_run_on_this_host_is_stored_as_emulated(self, lab):
        lab.dom0.run("pibooster measure --on host --repeats 1 --warmups 0 -o /tmp/run true", timeout=900)
        steps = map(json.loads, lab.dom0.get("/tmp/run/steps.jsonl").splitlines())
        assert [step["setup"]["emulated"] for step in steps] == [True, True]

    def test_watch_creates_no_process(self, lab):
        """The shell's own fork for the command is all that it may cost, however many lines it prints."""
        before = lab.dom0.counters()["ptcache.pgd.hits"]
        lines = watch(lab.dom0, "--count 20 --interval 0.02")
        assert len(lines) == 20
        assert lab.dom0.counters()["ptcache.pgd.hits"] - before < len(lines)

    def test_watch_sees_off_and_on(self, lab):
        load = lab.dom0.start("pibooster stress fork --rate 5")
        try:
            lab.dom0.run("pibooster off")
            [off] = watch(lab.dom0, "--count 1 --interval 2")
        finally:
            lab.dom0.run("pibooster on")
        [on] = watch(lab.dom0, "--count 1 --interval 2")
        assert load.stop().status == 143
        assert (off["cache_enabled"], off["hits"], on["cache_enabled"]) == (False, 0, True)
        assert on["hits"] > 0
        assert on["causes"]["type"] < off["causes"]["type"]
        assert on["flushes"] < off["flushes"]

    def test_without_root(self, lab):
        assert "run as root" in refusal(lab.dom0, AS_NOBODY + "pibooster off")
        doctor = json.loads(lab.dom0.run(AS_NOBODY + "pibooster doctor --json").stdout)
        assert doctor["verdict"] == "gaining"
        assert "run as root" in doctor["facts"]["unreadable"][0]

    @pytest.mark.slow
    def test_passthrough_guest(self, lab):
        with lab.start_domu(DomuConfig()) as domu:
            assert diagnosis(domu, "xen", "pci_devices") == ("gaining", "patched", 1)
            assert diagnosis(lab.dom0, "guests_with_cache") == ("gaining", [domu.domid])
            assert watch(domu, "--count 1")[0]["flushes"] is None

            def flushes():
                domains = report(lab.dom0, f"status --domain {domu.name}")["xen"]["domains"]
                assert list(domains) == [str(domu.domid)]
                return domains[str(domu.domid)]["cause-type"]

            domu.run("pibooster off")
            before = flushes()
            domu.run("pibooster stress fork --count 50")
            assert flushes() - before >= 50
        assert "is not running" in refusal(lab.dom0, "pibooster watch --domain 999")

    @pytest.mark.slow
    def test_doctor_measures_what_a_guests_traffic_costs(self, lab):
        """With netback's copying switched off, Dom0 unmaps each page that the guest sends."""
        with lab.start_domu(DomuConfig(name="sender", pci=())) as domu:
            lab.dom0.put(TX_COPY, b"0\n")
            sink = traffic.serve(traffic.install(lab.dom0))
            traffic.install(domu).run("ethtool -K eth0 tso off")
            start = lab.traced_flushes()
            job = lab.dom0.start("echo $$ >/tmp/doctor; exec pibooster doctor --json")
            # Its window is held open for a fixed amount of traffic, however slow the host is.
            lab.dom0.run(STOP_ASLEEP)
            before = lab.traced_flushes()
            traffic.send(domu, DOM0_ADDRESS, 8)
            inside = lab.traced_flushes() - before
            job.signal(signal.SIGCONT)
            doctor = json.loads(job.wait().stdout)
            around = lab.traced_flushes() - start
            sink.stop()
            lab.dom0.put(TX_COPY, b"-1\n")

            lab.dom0.run(["xl", "rename", "sender", 'a "b\\'])
            metrics = lab.dom0.run("pibooster status --prometheus").stdout
            lab.dom0.run(["xl", "rename", str(domu.domid), "sender"])
        measured = doctor["measured"]
        largest = measured["sources"][0]
        assert (doctor["verdict"], largest["name"], largest["cause"]) == (
            "partly-gaining",
            "Domain-0",
            "grant",
        )
        assert 100 < inside <= measured["flushes"] <= around
        assert 0 < measured["cpu_share"] < 1
        assert measured["emulated"]
        assert "tx_copy" in doctor["next_steps"][0]
        assert rf'{{domid="{domu.domid}",name="a \"b\\",cause="type"}}' in metrics

    @pytest.mark.slow
    def test_copied_and_mapped_traffic_agrees_with_the_kernel(self, lab):
        lab.dom0.put(PERSISTENT, b"0")
        lab.dom0.run("truncate -s 8M /tmp/served.img")
        disk = lab.dom0.run("losetup --find --show /tmp/served.img").stdout.strip()
        with lab.start_domu(DomuConfig(pci=(), disks=(disk,))) as domu:
            lab.dom0.put(PERSISTENT, b"1")
            load = f"head -c 7000 /dev/zero | socat -u -b 1400 - UDP-SENDTO:{DOM0_ADDRESS}:9"
            load += " && dd if=/dev/xvdb of=/dev/null count=8 iflag=direct"
            domu.run(load)
            copying = report(lab.dom0, "doctor --seconds 0")
            lab.dom0.put(TX_COPY, b"0\n")
            domu.run(load)
            mapping = report(lab.dom0, "doctor --seconds 0")
            [step] = (step for step in mapping["next_steps"] if TX_COPY in step)
            lab.dom0.run(step.split("`")[1].replace("sudo ", ""))

            status = json.loads(lab.dom0.run(AS_NOBODY + "pibooster status --json").stdout)["backends"]
            counted = dict(re.findall(r"(\w+): (\d+)", lab.dom0.run(f"ethtool -S vif{domu.domid}.0").stdout))
            before = lab.dom0.counters()["linux.tasks_created"]
            intervals = watch(lab.dom0, "--count 20 --interval 0.02")
            assert lab.dom0.counters()["linux.tasks_created"] - before < len(intervals)
        assert (copying["verdict"], mapping["verdict"]) == ("gaining", "partly-gaining")
        assert (status["unmap_is_costly"], status["copying"]) == (True, {"network": True, "disk": True})
        [vif] = (each for each in status["connections"] if each["kind"] == "network")
        assert 5 <= vif["copied"] <= int(counted["tx_copy_sent"])
        assert 5 <= vif["mapped"] == int(counted["tx_zerocopy_sent"])
        disks = [each for each in status["connections"] if each["kind"] == "disk"]
        assert sum(each["copied"] for each in disks) >= 16
        assert {interval["backends"]["network"]["mapped"] for interval in intervals} == {0}


class TestStockStrictDom0:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, class_boot):
        return class_boot(xen="stock", linux="stock")

    def test_doctor(self, lab):
        assert diagnosis(lab.dom0, "xen", "linux", "dom0_iommu") == ("would-gain", "stock", "stock", "strict")

    def test_commands_say_what_is_missing(self, lab):
        assert "stock Xen has none" in refusal(lab.dom0, "pibooster watch")
        assert "kernel is not patched" in refusal(lab.dom0, "pibooster on")

    @pytest.mark.slow
    def test_doctor_without_root(self, lab):
        result = lab.dom0.run(AS_NOBODY + "pibooster doctor", check=False)
        assert (result.status, result.stderr) == (1, "")
        assert "Could not read" in result.stdout

    @pytest.mark.slow
    @pytest.mark.parametrize("load", ["fork", "exec", "burst", "mmap"])
    def test_each_load_causes_flushes(self, lab, load):
        def flushes(count):
            before = lab.traced_flushes()
            lab.dom0.run(f"pibooster stress {load} --count {count}")
            return lab.traced_flushes() - before

        assert flushes(65) - flushes(1) >= 64 * 4  # at least one table of each level an operation

    @pytest.mark.slow
    def test_doctor_with_a_passthrough_guest(self, lab):
        with lab.start_domu(DomuConfig(name="storage")) as domu:
            assert diagnosis(domu, "linux", "pci_devices") == ("would-gain", "stock", 1)
            assert any("storage" in step for step in report(lab.dom0, "doctor")["next_steps"])
            domu.detach("nvme")
            assert diagnosis(domu) == ("fast-paths-only",)
            assert not any("storage" in step for step in report(lab.dom0, "doctor")["next_steps"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"dom0_iommu": "relaxed"}, ("fast-paths-only", "patched", "patched", "relaxed")),
        ({"xen": "stock"}, ("would-gain", "stock", "patched", "strict")),
        ({"linux": "stock"}, ("would-gain", "patched", "stock", "strict")),
        ({"xen": "counters", "linux": "stock"}, ("would-gain", "counters", "stock", "strict")),
        (
            {"xen": "stock", "linux": "stock", "iommu": "amd"},
            ("would-gain", "stock", "stock", "strict"),
        ),
        (
            {"xen": "stock", "linux": "stock", "xen_args": ("iommu=no",)},
            ("fast-paths-only", "stock", "stock", None),
        ),
        ({"xen": "none"}, ("no-gain", None, None, None)),
    ],
    ids=["relaxed", "stock-xen", "stock-linux", "counters", "amd", "no-iommu", "native"],
)
def test_doctor_is_right_where_the_cache_cannot_run(boot, settings, expected):
    lab = boot(**settings)
    found = diagnosis(lab.dom0, "xen", "linux", "dom0_iommu", "firmware_iommu")
    assert found == (*expected, IOMMU_NAMES[lab.config.iommu])
    assert "pibooster doctor" in refusal(lab.dom0, "pibooster on")


# Makes QEMU's edu device write four bytes to an address. Its registers: source, target, count, command.
EDU_WRITE = """
import mmap, sys, time
folder = "/sys/bus/pci/devices/" + sys.argv[1]
with open(folder + "/enable", "w") as enable:
    enable.write("1")
with open(folder + "/resource0", "r+b") as bar:
    registers = memoryview(mmap.mmap(bar.fileno(), 4096)).cast("Q")
for index, value in enumerate((0x40000, int(sys.argv[2]), 4, 3), start=0x80 // 8):
    registers[index] = value
while registers[0x98 // 8] & 1:
    time.sleep(0.1)
"""


#: In a hole of the memory map; rmrr= takes no address beyond the machine's memory.
HOLE = 0xD0000


@pytest.mark.slow
def test_doctors_remedy_ends_an_iommu_fault(boot):
    """The device writes where no table of the firmware's says that it may."""

    def write_and_ask(*xen_args):
        lab = boot(xen="stock", linux="stock", iommu="vtd", devices=("edu",), xen_args=xen_args)
        lab.expect(DMA_FAULT)
        device = lab.pci_address("edu")
        lab.dom0.run(["setpci", "-s", device, "COMMAND=6:6"])
        lab.dom0.run(["python3", "-c", EDU_WRITE, device, str(HOLE)])
        doctor, refused = report(lab.dom0, "doctor"), lab.dma_faults()
        lab.close()
        return device, doctor, refused

    device, doctor, _ = write_and_ask()
    [faults] = doctor["facts"]["iommu_faults"]
    assert (faults["device"], faults["lowest_address"]) == (device, HOLE)
    [option] = re.findall(r"rmrr=\S+", " ".join(doctor["warnings"]))
    _, doctor, refused = write_and_ask(option)
    assert doctor["facts"]["iommu_faults"] == refused == []


@pytest.mark.slow
def test_xen_reads_doctors_remedy_for_amd_as_it_is_meant(boot):
    """QEMU's AMD-Vi can show no more: its faults reach Xen without an address, and Xen drops every range
    as one that this IOMMU can't address.
    """
    faults = Faults("0000:00:08.0", "AMD-Vi", Kind.DMA, 1, HOLE, HOLE)
    [option] = re.findall(r"ivmd=\S+", for_faults(faults, SimpleNamespace(dom0_iommu="strict")))
    log = boot(xen="stock", linux="stock", iommu="amd", xen_args=(option,)).xen_log()
    assert f"IVMD: [{HOLE:x},{HOLE + 4096:x})" in log
    assert 'parameter "ivmd"' not in log


@pytest.mark.slow
def test_a_short_firefox_round_causes_a_thousand_flushes(boot):
    lab = boot(xen="stock", linux="stock", dom0_memory_mb=2560)
    before = lab.traced_flushes()
    command = "pibooster stress --rounds 1 --tabs 3 --tab-interval 0 --no-sandbox --json"
    summary = json.loads(lab.dom0.run(command, timeout=1200).stdout.splitlines()[-1])
    assert (summary["rounds"], summary["tabs"]) == (1, 3)
    assert lab.traced_flushes() - before >= 1000
