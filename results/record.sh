#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-only
# usage: record.sh [NAME...]
#
# Records all of results/ afresh, in about four hours on two cores that have nothing else to do. With
# names of runs or profiles, it records and replaces those alone.
#
# Stop it at any time, and run it again: it goes on where it was. The work collects in
# build/record/VERSION, and replaces results/ only when all of it is there. After a change to the
# patches, remove that folder.
set -euo pipefail

results=$(dirname "$(readlink -f "$0")")
PATH=$results/../build/venv/bin:$PATH

# Each line is a function below, a name, and the command's options. The longest come first, so that both
# cores stay busy. What the README shows has three boots a side.
steps() {
	local firefox='--profile paper --suite flush-rate' costs='--suite forkcost,memcost'
	local pair='--group baseline,patched' served='--suite back-ends-instructions --iommu amd'
	local cited='--dom0-iommu relaxed --top 30 exit exec spawn touch8 mprotect8 syscall'
	local twins=({alloc,lmbench,appel-li,debian-cpu,netperf,fio,web,compile}-instructions)
	cat <<END
side_by_side main
bench flush-baseline $firefox --group baseline --repeats 3
bench flush-pre $firefox --group pre --repeats 3
bench flush-off $firefox --group off
bench flush-dyn $firefox,switch --group dyn
bench guest-io --suite guest-io-instructions --group relaxed,baseline,patched --repeats 3
bench shootdowns --suite shootdowns --scenario strict $pair --repeats 3
bench costs-relaxed $costs --scenario relaxed $pair --repeats 3
bench instructions ${twins[*]/#/--suite } --repeats 3
bench idle-shrink --suite idle-shrink
bench driver-hvm $served --set all.server=hvm $pair
bench forkcost --suite forkcost --scenario strict --group native,baseline,fastpaths,patched
bench pvh-dom0 $served --dom0-type pvh --repeats 3
bench cache-scaling --suite cache-scaling
bench memcost --suite memcost --scenario strict --group native,baseline,patched
bench saturation --suite saturation --repeats 3 --set saturation.first-rate=2 --set saturation.factor=2
bench costs-mitigations $costs --scenario relaxed+mitigations $pair
bench guest-io-controls --suite guest-io-instructions --group patched-relaxed,xen-only
bench driver-pv $served --set all.server=pv
bench driver-pvh $served --set all.server=pvh
bench domains --suite domains --group baseline,xen-only,patched
bench programs --suite programs $pair
bench driver-pv-no-device $served --set all.server=pv --set all.devices=no $pair
profile stock --xen stock --linux stock $cited
profile patched $cited
END
}

bench() {
	if [[ -e runs/$1/run.json ]]; then
		pibooster bench run --resume "runs/$1"
	else
		pibooster bench run --on lab --output "runs/$1" "${@:2}"
	fi
}

# These two can't resume, so each takes its place only when it is whole.
profile() {
	[[ -e profiles/$1.txt ]] && return
	echo "\$ pibooster bench profile ${*:2}" >"$1.partial"
	pibooster bench profile "${@:2}" >>"$1.partial" && mv "$1.partial" "profiles/$1.txt"
}

side_by_side() {
	[[ -e runs/$1 ]] && return
	rm -rf "$1.partial"
	pibooster run --output "$1.partial" && mv "$1.partial" "runs/$1"
}

step() {
	if "$@" >>"logs/$2.log" 2>&1; then
		echo "==> $2 is complete" >&2
	else
		echo "record.sh: $2 did not finish; see $PWD/logs/$2.log" >&2
		return 1
	fi
}
export -f bench profile side_by_side step

mapfile -t names < <(steps | cut -d' ' -f2)
for name; do
	[[ $name != *' '* && " ${names[*]} " == *" $name "* ]] || {
		echo "record.sh: error: nothing is called '$name'; choose from: ${names[*]}" >&2
		exit 2
	}
done
(($# == 0)) || names=("$@")

# Runs the chosen steps of the functions $2, $1 at a time.
run_steps() {
	steps | awk -v functions="^($2)\$" -v names=" ${names[*]} " '$1 ~ functions && index(names, " " $2 " ")' |
		xargs --no-run-if-empty --max-procs="$1" --max-lines=1 bash -c 'step "$@"' step
}

version=$(pibooster --version)
work=$(dirname "$results")/build/record/${version##* }
mkdir -p "$work"/{runs,profiles,logs}
cd "$work"
echo "==> Recording in $work; logs/ there shows the progress" >&2

# First, so that no compiler takes a core from a measurement.
pibooster build --variant stock --variant counters --variant patched
complete=true
run_steps 1 side_by_side || complete=false # it has two machines of its own
run_steps 2 'bench|profile' || complete=false
$complete || {
	echo "record.sh: error: results/ is unchanged; run this again to retry what is missing" >&2
	exit 1
}

(($#)) || rm -rf "$results"/{runs,profiles}
for name in "${names[@]}"; do
	[[ -d runs/$name ]] && path=runs/$name || path=profiles/$name.txt
	rm -rf "${results:?}/$path"
	cp -r --parents "$path" "$results"
done
pibooster bench report "$results"
