#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only
# libxl's hotplug script for the lab's disks and NICs. Xen's own scripts handle every kind of
# backend, and start so many processes that each takes seconds under emulation.
set -eu

case $1 in
add)
	disk=$(xenstore-read "${XENBUS_PATH:?}/params")
	if [ ! -b "$disk" ]; then
		xenstore-write "$XENBUS_PATH/hotplug-error" "$disk is not a block device"
		exit 1
	fi
	xenstore-write "$XENBUS_PATH/physical-device" "$(stat -L -c %t:%T "$disk")"
	;;
online)
	if [ -e /sys/class/net/xenbr0 ]; then
		ip link set "${vif:?}" master xenbr0 up
	else # a driver domain routes
		echo 0 >"/proc/sys/net/ipv4/neigh/${vif:?}/proxy_delay"
		ip link set "$vif" up
		ip route replace "$(xenstore-read "${XENBUS_PATH:?}/ip")" dev "$vif"
	fi
	xenstore-write "${XENBUS_PATH:?}/hotplug-status" connected
	;;
esac
