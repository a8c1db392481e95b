#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only
# Wait for one of the lab's devices and give it its fixed name, as udev would.
set -eu

# link_disk SERIAL NAMESPACE LINK
link_disk() {
	for disk in /sys/block/nvme*; do
		if [ -e "$disk/nsid" ] && read -r serial <"$disk/device/serial" && read -r nsid <"$disk/nsid" &&
			[ "$serial $nsid" = "$1 $2" ] && [ -b "/dev/${disk##*/}" ]; then
			ln -sf "${disk##*/}" "$3"
			return
		fi
	done
	return 1
}

# rename_link MAC-PREFIX NAME
rename_link() {
	for link in /sys/class/net/*; do
		read -r mac <"$link/address"
		if [ "${mac#"$1"}" != "$mac" ]; then
			[ "${link##*/}" = "$2" ] || ip link set "${link##*/}" name "$2"
			return
		fi
	done
	return 1
}

name_device() {
	case $1 in
	nvme) link_disk scratch 1 /dev/scratch ;;
	root[0-9]*) link_disk root "${1#root}" "/dev/$1" ;;
	nic) rename_link 52:54:00:77:00:00 nic0 ;;
	nic-peer) rename_link 52:54:00:77:00:01 nic1 ;;
	vif) rename_link 00:16:3e:77:00: eth0 ;;
	esac
}

until name_device "$1"; do
	sleep 0.05
done
