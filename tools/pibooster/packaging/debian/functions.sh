# SPDX-License-Identifier: GPL-2.0-only
# shellcheck shell=sh
# Each maintainer script that needs these has a copy, as a preinst can rely on no file of ours.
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
