#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only
# Turns a throwaway Debian machine into a Xen host whose next boot is PiBooster with a strict Dom0.
# Vagrant and the disk-image test both run this, as root, inside their machines.
set -eu

if [ $# != 1 ] || ! ls "$1"/pibooster-xen_*.deb >/dev/null 2>&1; then
	echo "usage: provision.sh FOLDER, which holds the packages from ./build.sh deb" >&2
	exit 2
fi
cd "$1"
set -- --yes --no-install-recommends -o Dpkg::Options::=--force-confold install xen-system-amd64 ./*.deb
export DEBIAN_FRONTEND=noninteractive

# Reach for the network only on a machine that is not yet a Xen host.
command -v xl >/dev/null || apt-get update
apt-get "$@"

sed -i 's/^PIBOOSTER_CMDLINE_XEN=""/PIBOOSTER_CMDLINE_XEN="dom0-iommu=strict"/' /etc/default/pibooster
update-grub
grub-reboot pibooster
