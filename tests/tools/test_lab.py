# SPDX-License-Identifier: GPL-2.0-only
"""The lab itself, on stock Xen and Linux. Every other result rests on it."""

import os
import pty
import random
import select
import subprocess
import sys
from pathlib import Path

import pytest

from pibooster.errors import PiBoosterError
from pibooster.lab import SCRATCH_DISK, DomuConfig, LabCrashError, LabEnvironmentError, channel, guest_program

from tests.support.waiting import wait_until

STOCK = {"xen": "stock", "linux": "stock"}
NATIVE = {"xen": "none", "linux": "stock"}
COUNT = "i=0; while :; do echo $i; i=$((i + 1)); sleep 0.3; done"
PANIC = "echo c >/proc/sysrq-trigger"
PATIENCE = 300


def assert_counted_through(job):
    """A job that ran COUNT is still running, and none of its output was lost or repeated."""
    seen = len(job.output().split())
    while int(job.read_line(PATIENCE)) <= seen:
        pass
    numbers = job.stop().stdout.split()
    assert numbers == [str(number) for number in range(len(numbers))]


class TestXen:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, class_boot):
        return class_boot(**STOCK)

    @pytest.fixture(scope="class")
    @classmethod
    def domu(cls, lab):
        return lab.start_domu()

    def test_dom0_is_strict_pv(self, lab, xen_release):
        assert lab.dom0.get("/sys/hypervisor/guest_type") == b"PV\n"
        assert f"Xen version {xen_release}" in lab.xen_log()
        assert "Dom0 mode: Strict" in lab.xen_log()

    def test_the_machine_is_the_one_asked_for(self, lab, iommu):
        """Without FSGSBASE, the context switch that real machines take would never run."""
        cpu = lab.dom0.get("/proc/cpuinfo").decode().split()
        assert {"vtd": "GenuineIntel", "amd": "AuthenticAMD"}[iommu] in cpu
        assert "fsgsbase" in cpu

    def test_files_arrive_whole(self, lab, domu):
        data = random.Random(1).randbytes(700_000)
        for domain in (lab.dom0, domu):
            domain.put("/tmp/new/file", data)
            assert domain.get("/tmp/new/file") == data

    def test_domu_owns_the_device(self, lab, domu):
        assert lab.pci_address("nvme") in lab.dom0.run(["xl", "pci-list", domu.name]).stdout
        data = b"through the IOMMU".ljust(4096)
        domu.run(["dd", f"of={SCRATCH_DISK}", "bs=4k", "iflag=fullblock", "oflag=direct"], stdin=data)
        assert (
            domu.run(["dd", f"if={SCRATCH_DISK}", "bs=4k", "count=1", "iflag=direct"]).stdout == data.decode()
        )

    def test_trace_tells_domains_apart(self, lab, domu):
        before = lab.traced_flushes(lab.dom0), lab.traced_flushes(domu)
        domu.run("for i in $(seq 30); do (:); done")
        in_dom0, in_domu = lab.traced_flushes(lab.dom0) - before[0], lab.traced_flushes(domu) - before[1]
        assert in_domu >= 200 > in_dom0

    def test_reading_counters_disturbs_nothing(self, lab):
        first, second = lab.dom0.counters(), lab.dom0.counters()
        assert first["qemu.flushes"] > 0
        assert second["linux.tasks_created"] == first["linux.tasks_created"]

    def test_jobs_survive_save_and_migration(self, lab):
        """Stock Linux can't be restored once it has had a device, so this guest starts with none."""
        with lab.start_domu(DomuConfig(pci=(), memory_mb=160)) as domu:
            job = domu.start(COUNT)
            domu.save()
            domu.restore()
            domu.migrate()
            assert len(domu.domids) == 3
            assert_counted_through(job)
        assert domu.name not in lab.dom0.run(["xl", "list"]).stdout

    def test_device_can_leave_and_return(self, domu):
        domu.detach("nvme")
        assert domu.run(["lspci"]).stdout == ""
        domu.attach("nvme")
        domu.run(["dd", f"if={SCRATCH_DISK}", "of=/dev/null", "count=8", "iflag=direct"])

    def test_domu_crash_is_reported_and_spares_dom0(self, lab):
        domu = lab.start_domu(DomuConfig(name="doomed", pci=(), memory_mb=160))
        lab.expect("Kernel panic - not syncing: sysrq")
        with pytest.raises(LabCrashError, match=r"(?s)doomed crashed.*sysrq.*console-doomed\.log"):
            domu.run(PANIC)
        lab.dom0.run(["true"])


@pytest.mark.slow
def test_guest_moves_to_another_lab(boot):
    first = boot(**STOCK)
    domu = first.start_domu(DomuConfig(pci=(), movable=True, memory_mb=192))
    job = domu.start(COUNT)
    path = domu.save()
    saved = first.dom0.get(path)
    first.close()

    second = boot(**STOCK)
    second.dom0.put(path, saved)
    domu.restore(lab=second)
    assert_counted_through(job)


@pytest.mark.slow
def test_nics_are_joined(boot):
    lab = boot(**STOCK, devices=("nic",))
    domu = lab.start_domu(DomuConfig(pci=("nic-peer",)))
    lab.dom0.run("ip address add 10.78.0.1/24 dev nic0 && ip link set nic0 up")
    domu.run("ip address add 10.78.0.2/24 dev nic1 && ip link set nic1 up")
    domu.run("until busybox ping -c1 10.78.0.1; do :; done")


@pytest.mark.slow
def test_relaxed_dom0_has_no_flushes_to_save(boot):
    lab = boot(**STOCK, dom0_iommu="relaxed")
    before = lab.traced_flushes()
    lab.dom0.run("for i in $(seq 30); do (:); done")
    assert lab.traced_flushes() == before


def test_each_cpu_has_a_thread_of_its_own(boot):
    """CPUs that took turns would hide every race that needs two at once."""
    lab = boot(**NATIVE, cpus=2)
    assert len({cpu["thread-id"] for cpu in lab.qemu.execute("query-cpus-fast")}) == 2


def test_warning_is_noticed_and_hang_is_reported(boot, monkeypatch):
    lab = boot(**NATIVE)
    assert lab.log_problems() == []
    lab.dom0.put("/dev/kmsg", b"<4>WARNING: staged\n")
    wait_until("the logs show it", lab.log_problems)
    lab.expect("WARNING: staged")

    monkeypatch.setattr(channel, "SILENCE_SECONDS", 0.5)
    lab.monitor("stop")
    with pytest.raises(LabCrashError, match=r"(?s)hangs.*staged.*serial\.log"):
        lab.dom0.run(["true"], timeout=None)
    lab.close()
    assert not Path(f"/proc/{lab.qemu.pid}").exists()


def test_qemu_refusing_is_a_broken_environment(boot):
    with pytest.raises(LabEnvironmentError, match="no-such-option"):
        boot(**NATIVE, qemu_args=("-no-such-option",))


def test_boot_that_never_ends_is_a_crash(boot):
    with pytest.raises(LabCrashError, match=r"(?s)did not boot within 1 s.*serial\.log"):
        boot(**NATIVE, qemu_args=("-S",), boot_timeout=1)


@pytest.mark.slow
def test_a_halted_dom0_is_reported(boot):
    lab = boot(xen="stock", linux="stock", xen_args=("noreboot",))
    lab.expect(".")
    with pytest.raises(LabCrashError, match="has halted"):
        lab.dom0.run(PANIC)


def test_misuse_is_explained(boot):
    lab = boot(**NATIVE)
    with pytest.raises(PiBoosterError, match="no device 'edu'"):
        lab.pci_address("edu")
    with pytest.raises(PiBoosterError, match="without Xen"):
        lab.start_domu()
    lab.close()
    with pytest.raises(PiBoosterError, match="not running"):
        lab.dom0.run(["true"])


class TestCommand:
    @pytest.fixture
    def command(self, xen_release, iommu):
        def make(action, *words, xen="none"):
            options = ["--xen", xen, "--linux", "stock", "--xen-release", xen_release, "--iommu", iommu]
            return [sys.executable, "-m", "pibooster", "lab", action, *options, *words]

        return make

    @staticmethod
    def run(argv, text=""):
        return subprocess.run(argv, input=text, capture_output=True, text=True, timeout=PATIENCE)

    def test_streams_and_status_pass_through(self, command):
        script = "cat; head -1 test_lab.py; echo oops >&2; exit 42"
        done = self.run(command("run", "--copy", __file__, "--", "sh", "-c", script), "input\n")
        assert done.stdout == "input\n# SPDX-License-Identifier: GPL-2.0-only\n"
        assert done.stderr.endswith("oops\n")
        assert done.returncode == 42

    def test_crash_ends_with_the_serial_log(self, command):
        done = self.run(command("run", "--", PANIC, xen="stock"))
        assert done.returncode == 125
        log = Path(done.stderr.splitlines()[-1].removeprefix("Serial log: "))
        assert "Kernel panic" in done.stderr
        assert "Kernel panic" in log.read_text()

    def test_timeout(self, command):
        done = self.run(command("run", "--timeout", "1", "--", "sleep", "1000"))
        assert done.returncode == 124
        assert "Serial log: " in done.stderr

    def test_killing_the_command_kills_qemu(self, command):
        argv = command("run", "--", "echo up; sleep 1000")
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline() == b"up\n"
                lists = Path(f"/proc/{process.pid}/task").glob("*/children")
                (qemu,) = (os.pidfd_open(int(pid)) for path in lists for pid in path.read_text().split())
            finally:
                process.kill()
        assert select.select([qemu], [], [], PATIENCE)[0]
        os.close(qemu)

    def test_shell_has_a_terminal(self, command):
        ours, theirs = pty.openpty()
        seen = bytearray()

        def expect(text):
            while text not in seen:
                assert select.select([ours], [], [], PATIENCE)[0], seen
                seen.extend(os.read(ours, 4096))
            seen.clear()

        with subprocess.Popen(command("shell"), stdin=theirs, stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            try:
                expect(b"# ")
                os.write(ours, b"sh -c 'echo $((6 * 7))!; exec sleep 1000'\r")
                expect(b"42!")
                os.write(ours, b"\x03")
                expect(b"# ")
                os.write(ours, b"exit\r")
                assert process.wait(PATIENCE) == 130
            finally:
                process.kill()
                os.close(ours)


@pytest.mark.slow
@pytest.mark.parametrize("eager", [True, False], ids=["as-booted", "lazy"])
def test_domains_keep_their_vector_registers(boot, eager):
    """Once the lazy case fails too, QEMU no longer needs Xen's eager switching."""
    often = ("sched=credit", "sched_credit_tslice_ms=1", "sched_ratelimit_us=100")
    lab = boot(xen="stock", linux="stock", xen_args=often if eager else (*often, "spec-ctrl=no-eager-fpu"))
    domains = lab.dom0, lab.start_domu(DomuConfig(pci=()))
    program = guest_program(Path(__file__).with_name("guest") / "vector_registers.c", "-static")
    for domain in domains:
        domain.put("/tmp/registers", program.read_bytes(), 0o755)
    jobs = [domain.start(["/tmp/registers"]) for domain in domains * 2]
    assert all(job.wait(300).status == 0 for job in jobs) == eager


@pytest.mark.slow
def test_a_pvh_domain_gets_each_interrupt_once_however_often_qemu_pauses(boot):
    """Without xen-exit-after-injection.patch, one comes again inside its own handler, and Linux hangs."""
    lab = boot(**STOCK, iommu="amd", dom0_type="pvh", icount=True)
    reading = lab.dom0.start(f"dd if={SCRATCH_DISK} of=/dev/null iflag=direct bs=4k count=5000")
    for _ in range(5000):
        if reading.running():
            lab.qemu.execute("stop")
            lab.qemu.execute("cont")
    assert "5000+0 records out" in reading.wait(PATIENCE).stderr
