# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=sh
# Each script that needs these has a copy, as a preinst can rely on no file of ours.
#
# The packages' and the images' names never change, so that guests and boot entries can name them. dpkg
# therefore drops the old kernel and hypervisor at an upgrade, and these scripts keep them as hard links.
previous=/boot/pibooster/previous

# usage: is_replaced IMAGE SHA256, which is that of the incoming image
is_replaced() {
	[ -f "$1" ] && [ "$(sha256sum <"$1")" != "$2  -" ]
}

# usage: previous_must_stay NAME. It must if its successor has had no boot yet, or was fled from.
previous_must_stay() {
	[ -f "$previous/$1" ] &&
		{ [ -e "/run/pibooster-kept-$1" ] || grep -qsw 'pibooster\.previous' /proc/cmdline; }
}

# usage: keep_image NAME. The image makes the boot entry appear, so it comes after all that it needs.
keep_image() {
	ln -f "/boot/pibooster/$1" "$previous/$1"
	touch "/run/pibooster-kept-$1"
}

# usage: drop_previous NAME FILE...
drop_previous() {
	rm -f "/run/pibooster-kept-$1"
	for file; do
		rm -f "$previous/$file"
	done
	[ ! -d "$previous" ] || rmdir --ignore-fail-on-non-empty "$previous"
}

drop_previous_kernel() {
	drop_previous vmlinuz initrd.img linux.config linux.options linux.release
}

previous_release() {
	[ ! -f "$previous/vmlinuz" ] || cat "$previous/linux.release"
}

# usage: drop_dkms_modules RELEASE
drop_dkms_modules() {
	[ ! -x /etc/kernel/prerm.d/dkms ] || /etc/kernel/prerm.d/dkms "$1" || true
}

# usage: drop_old_modules LIST KEEP...
# LIST is a file that names the releases which a package has had before. Those in KEEP stay in it.
drop_old_modules() {
	list=$1
	shift
	[ -f "$list" ] || return 0
	: >"$list.new"
	while read -r gone; do
		case " $* " in
		*" $gone "*) echo "$gone" >>"$list.new" ;;
		*)
			# A kernel of the operator's own may have the same name.
			[ ! -e "/boot/vmlinuz-$gone" ] || continue
			drop_dkms_modules "$gone" </dev/null
			rm -rf "/lib/modules/${gone:?}"
			;;
		esac
	done <"$list"
	mv "$list.new" "$list"
	[ -s "$list" ] || rm "$list"
}

# usage: drop_module_index RELEASE
drop_module_index() {
	for index in alias alias.bin builtin.alias.bin builtin.bin dep dep.bin devname softdep symbols \
		symbols.bin weakdep; do
		rm -f "/lib/modules/$1/modules.$index"
	done
}

# usage: missing_modules RELEASE. Prints the out-of-tree modules that are loaded, and that RELEASE lacks.
# DKMS reports success when it has no headers, and when a module rules the kernel out.
missing_modules() {
	find /lib/modules/*/updates /lib/modules/*/extra -name '*.ko*' -printf '%f\n' 2>/dev/null |
		sed 's/\.ko.*//; y/-/_/' | sort -u | while read -r module; do
		if [ -e "/sys/module/$module/initstate" ] &&
			! modprobe --dry-run --quiet --ignore-install --set-version "$1" "$module"; then
			printf ' %s' "$module"
		fi
	done
}

# The kernel that `update-initramfs -u` takes.
newest_debian_kernel() {
	linux-version list | linux-version sort --reverse | while read -r version; do
		[ ! -e "/boot/initrd.img-$version" ] || echo "$version"
	done | head -n 1
}

# usage: leave_menu FILE. Takes the entries that load FILE out of GRUB's menu, while FILE is still there.
# pibooster-grub's trigger comes only at the end of dpkg's run, and the power may fail before that.
leave_menu() {
	grep -qsE "${1#/boot}( |\$)" /boot/grub/grub.cfg && command -v update-grub >/dev/null || return 0
	PIBOOSTER_WITHOUT=$1 update-grub && return
	# It can fail in the midst of an upgrade of Debian, which must go on. Our section stands alone.
	section='\|^### BEGIN /etc/grub.d/90_pibooster |,\|^### END /etc/grub.d/90_pibooster |d'
	if sed "$section" /boot/grub/grub.cfg | grep -q /vmlinuz-; then
		echo "update-grub has failed, so GRUB's menu lacks PiBooster's entries until it succeeds." >&2
		sed -i --follow-symlinks "$section" /boot/grub/grub.cfg && sync /boot/grub/grub.cfg && return
	fi
	echo "$1 stays, because GRUB's menu needs it. Mend \`sudo update-grub\`, and try again." >&2
	return 1
}

# usage: drop_initrd FILE RELEASE
drop_initrd() {
	leave_menu "$1"
	rm -f "$1"
	[ -e "/boot/vmlinuz-$2" ] || rm -f "/boot/initrd.img-$2"
	# If pibooster-grub is yet to be upgraded, it may have ignored the request.
	leave_menu "$1"
}

# As Dom0, which XENFEAT_dom0 tells.
runs_our_xen() {
	grep -qsx pibooster /sys/hypervisor/compilation/compiled_by &&
		[ $((0x$(cat /sys/hypervisor/properties/features) & 0x800)) != 0 ]
}

# As Debian's Xen does. unattended-upgrades and monitoring look for these two files.
ask_for_reboot() {
	touch /run/reboot-required
	grep -qsx "$DPKG_MAINTSCRIPT_PACKAGE" /run/reboot-required.pkgs ||
		echo "$DPKG_MAINTSCRIPT_PACKAGE" >>/run/reboot-required.pkgs
	echo "$DPKG_MAINTSCRIPT_PACKAGE: reboot, as $1." >&2
}
