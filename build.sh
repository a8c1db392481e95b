#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-only
# Installs what is missing, then calls the pibooster command.
set -euo pipefail

usage() {
	cat <<'END'
usage: ./build.sh [COMMAND] [OPTION...]

  (none)  build stock and patched Xen and Linux into build/out
  run     build, boot both in the lab, and compare them
  test    build and run the tests; -m slow runs the long ones that
          haven't passed yet, and with --afresh all of them
  soak    build and run the long soak test
  deb     make Debian packages for a real host
  lint    check the Python, the shell, the C and the Linux patches
  setup   only install what the commands above need

  --xen-release RELEASE    4.17 (default) or 4.20
  --linux-release RELEASE  6.12 (default) or 7.3
  --xen-src DIR            use a copy of this Xen tree, not Debian's source
  --linux-src DIR          the same for Linux

Other options go to `pibooster build`, `pibooster run`, `pibooster deb` or pytest.
Missing Debian packages are named and then installed, with sudo if need be. Xen is
never installed, and the boot loader and apt's sources are left alone.
The pibooster command is installed as build/venv/bin/pibooster.
END
}

root=$(dirname "$(readlink -f "$0")")
venv=$root/build/venv

build_packages=(bc bison build-essential ca-certificates ccache debian-archive-keyring flex git
	libelf-dev libssl-dev lz4 python3 python3-venv rsync xz-utils)
lab_packages=(e2fsprogs fakeroot mmdebstrap uidmap)
test_packages=(firefox-esr libcap-dev ovmf quilt spin strace)
deb_packages=(cpio debhelper dh-python kmod zstd)
lint_packages=(shellcheck)

die() {
	echo "build.sh: error: $1" >&2
	exit "${2:-1}"
}

install_packages() {
	local package missing=() sudo=()
	command -v dpkg-query >/dev/null || die "this script needs Debian 12 or 13"
	for package; do
		[[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
			missing+=("$package")
	done
	((${#missing[@]})) || return 0
	if ((EUID)); then
		command -v sudo >/dev/null || die "there is no sudo; as root, run: apt-get install ${missing[*]}"
		sudo=(sudo)
	fi
	echo "==> Installing Debian packages: ${missing[*]}" >&2
	# One dead repository needn't stop us: the install fails if it matters.
	"${sudo[@]}" apt-get -qq update || true
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -y -o DPkg::Lock::Timeout=300 \
		--no-install-recommends --no-remove install "${missing[@]}" >&2 ||
		die "apt could not install ${missing[*]}; fix what it reports above, and run this again"
}

# $1 is pip's list of extras, or empty.
install_python() {
	local inputs
	python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
		die "python3 is older than 3.11; put Debian 12's or a later one first on PATH"
	inputs=$({ echo "$root"; python3 -VV; cat "$root/pyproject.toml"; } | sha256sum)
	if [[ $(cat "$venv/inputs" 2>/dev/null) != "$inputs" ]]; then
		python3 -m venv --clear "$venv" || die "can't create $venv; check its disk's space and permissions"
		echo "$inputs" >"$venv/inputs"
	fi
	[[ ! -e $venv/installed$1 ]] || return 0
	echo "==> Installing pibooster and its Python libraries in $venv" >&2
	"$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root$1" >&2 ||
		die "pip failed; check the network and the disk's space, and run this again"
	touch "$venv/installed" "$venv/installed$1"
}

command=build
if [[ ${1:--} != -* ]]; then
	command=$1
	shift
fi

release=()
options=()
while (($#)); do
	case $1 in
	-h | --help)
		usage
		exit
		;;
	--xen-src=* | --linux-src=* | --xen-release=* | --linux-release=*)
		set -- "${1%%=*}" "${1#*=}" "${@:2}"
		continue
		;;
	--xen-src | --linux-src | --xen-release | --linux-release)
		[[ -n ${2:-} ]] || die "$1 needs a value" 2
		case $1 in
		--xen-src) PIBOOSTER_XEN_SRC=$(realpath -m -- "$2") && export PIBOOSTER_XEN_SRC ;;
		--linux-src) PIBOOSTER_LINUX_SRC=$(realpath -m -- "$2") && export PIBOOSTER_LINUX_SRC ;;
		*) release+=("$1=$2") ;;
		esac
		shift
		;;
	*) options+=("$1") ;;
	esac
	shift
done
options=("${release[@]}" "${options[@]}")

extras='[dev]'
case $command in
build) packages=() extras= ;;
run) packages=("${lab_packages[@]}") extras= ;;
deb) packages=("${deb_packages[@]}") extras= ;;
lint) packages=("${lint_packages[@]}") ;;
test | soak | setup)
	packages=("${lab_packages[@]}" "${test_packages[@]}" "${deb_packages[@]}" "${lint_packages[@]}")
	;;
*) die "there is no command '$command'; see ./build.sh --help" 2 ;;
esac
# One slow test compiles with clang, which is too big to install for the quick ones.
[[ $command != test || ${options[*]/not slow/} != *@(slow|clang)* ]] || packages+=(clang-19)
# The same for the slow tests of 32-bit programs and of the packages.
[[ $command != test || ${options[*]/not slow/} != *slow* ]] || packages+=(gcc-multilib lintian pahole)
[[ $command != test || " ${options[*]} " != *' -m'?( )'slow '* ]] || options+=(--resume)
[[ $command != deb || ${options[*]} != *--btf* ]] || packages+=(pahole)
install_packages "${build_packages[@]}" "${packages[@]}"
install_python "$extras"
export PATH=$venv/bin:$PATH

case $command in
build | deb) exec pibooster "$command" "${options[@]}" ;;
lint) exec "$root/.ci/lint" ;;
setup)
	echo "To put pibooster on PATH: . $venv/bin/activate"
	exit
	;;
esac

pibooster build "${release[@]}"
case $command in
run) exec pibooster run "${options[@]}" ;;
# A file's tests share machines, so a worker takes whole files.
test) cd "$root" && exec python -m pytest -m 'not slow' -n auto --maxprocesses 2 --dist loadfile "${options[@]}" ;;
soak) cd "$root" && exec python -m pytest -s tests/cache/soak.py "${options[@]}" ;;
esac
