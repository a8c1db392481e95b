#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only
# Set up a lab domain and become its agent. The kernel command line gives:
#   lab_name     the host name
#   lab_address  a DomU's address, and lab_port, where its agent listens
#   lab_devices  the devices to wait for and name, with commas between
set -eu

lab=/opt/pibooster/lab
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
# Debian's xl and friends are scripts that look for this directory at every call.
for tools in /usr/lib/xen-[0-9]*/bin; do
	PATH=$tools:$PATH
done
export PATH="/opt/pibooster/bin:$PATH" PYTHONPATH=/opt/pibooster/python HOME=/root LANG=C.UTF-8

echo "${lab_name:?}" >/proc/sys/kernel/hostname
if [ -w /etc ]; then
	echo "127.0.0.1 localhost $lab_name" >/etc/hosts
	: >/etc/resolv.conf
fi
ip link set lo up

IFS=,
for device in ${lab_devices-}; do
	"$lab/name-device.sh" "$device"
done
unset IFS

if [ -n "${lab_address-}" ]; then
	ip -batch - <<-END
		address add $lab_address/24 dev eth0
		link set eth0 up
	END
	link=${lab_port:?}
else
	if [ -e /proc/xen/xsd_port ]; then
		mkdir -p /run/xen /run/xenstored /run/lock /var/lib/xen /var/lib/xenstored /var/log/xen
		xenstored --pid-file /run/xenstored.pid --internal-db
		xen-init-dom0 >/dev/null
	fi
	until set -- /dev/vport*p1 && [ -e "$1" ]; do
		sleep 0.05
	done
	link=$1
fi

unset lab_name lab_address lab_port lab_devices lab_root lab_read_only
cd "$HOME"
exec "$lab/agent" "$link"
