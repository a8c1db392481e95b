# SPDX-License-Identifier: GPL-2.0-only
# A libvirt machine with an emulated IOMMU that boots PiBooster's Dom0. See docs/guide/install.md.
#
#   ./build.sh deb --allow-missing-fixes
#   vagrant up && vagrant ssh -c 'sudo pibooster doctor'
#
# That option is for a throwaway machine: don't install those packages on a real host.

# The box must be the Debian that the packages were made for, which by default is this machine's.
host_suite = File.exist?("/etc/os-release") && File.read("/etc/os-release")[/^VERSION_CODENAME=(trixie)$/, 1]
suite = ENV["PIBOOSTER_VAGRANT_SUITE"] || host_suite || "bookworm"
# Emulation is what the lab is tested with. "kvm" is faster where KVM can run Xen.
driver = ENV.fetch("PIBOOSTER_VAGRANT_DRIVER", "qemu")
packages = File.join(__dir__, "build", "deb")

Vagrant.configure("2") do |config|
  config.vm.box = "debian/#{suite}64"
  config.vm.hostname = "pibooster"
  config.vm.boot_timeout = 1800
  config.vm.synced_folder ".", "/vagrant", disabled: true

  config.vm.provider :libvirt do |libvirt|
    libvirt.driver = driver
    libvirt.machine_type = "q35"
    libvirt.cpu_mode = "custom"
    libvirt.cpu_model = "Nehalem"
    libvirt.cpus = 1
    libvirt.memory = 4096
    # Interrupt remapping needs the I/O APIC in QEMU rather than in the kernel.
    libvirt.features = ["acpi", "apic", "ioapic driver='qemu'"] if driver == "kvm"
    libvirt.qemuargs value: "-device"
    libvirt.qemuargs value: "intel-iommu,intremap=on"
    # Virtio devices would bypass the IOMMU.
    libvirt.disk_bus = "sata"
    libvirt.disk_device = "sda"
    libvirt.nic_model_type = "e1000"
  end

  config.trigger.before [:up, :provision] do |trigger|
    trigger.name = "Looking for the packages"
    trigger.ruby do
      abort "#{packages} has no packages; see docs/guide/install.md" if Dir.glob("*.deb", base: packages).empty?
    end
  end

  config.vm.provision :shell, name: "Removing older packages", inline: "rm -rf /tmp/pibooster-deb"
  Dir.glob("*.deb", base: packages).sort.each do |name|
    config.vm.provision :file, source: File.join(packages, name), destination: "/tmp/pibooster-deb/#{name}"
  end
  config.vm.provision :shell, path: "tools/pibooster/packaging/provision.sh", args: ["/tmp/pibooster-deb"],
                              reboot: true
  config.vm.provision :shell, name: "Checking the Dom0", inline: "pibooster doctor"
end
