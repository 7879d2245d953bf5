#!/usr/bin/env bash
# bundle.sh ARCHIVE
# Unpacks the bundle in a root folder that has only glibc, bash and a few tools, and runs its check.
[[ $# -eq 0 ]] || ARCHIVE=$(realpath "$1")
export ARCHIVE
# shellcheck source=tests/cluster/common.sh
source "$(dirname "$0")/common.sh"

# An executable mount, wherever /run is not.
mkdir bare
mount -t tmpfs -o exec tmpfs bare
mkdir -p bare/{bin,dev,proc,sys,tmp,"moved here"}
for tool in sh bash awk basename cat dirname grep head mkdir mktemp readlink realpath rm sed sleep \
  sort tail tee timeout wc; do
  cp -L "$(type -P $tool)" bare/bin/
done
{ ldd bare/bin/* && ldd "$ANYGRID" | grep -E '/lib(m|mvec|dl|rt|pthread|resolv)\.so'; } |
  grep -o ' /[^ ]*\|^\s/[^ ]*' | sort -u | xargs cp -L --parents --target-directory=bare
for folder in dev proc sys; do mount --rbind /$folder bare/$folder; done
tar -C "bare/moved here" -xzf "$ARCHIVE"

check() {
  env -i PATH=/bin HOME=/tmp OMP_NUM_THREADS=1 "$(command -v chroot)" bare /bin/bash \
    "/moved here/anygrid-bundle/check" "$@"
}

check --device cpu --out /tmp/cpu &>check.out || fail "the bundle's check failed: $(tail -n 8 bare/tmp/cpu/*.log)"
(($(grep -c '^ok ' check.out) == 6)) || fail "the check did not run all of its parts"
pass "the bundle runs without MPI, HDF5 or a C++ library on the host"

# Neither a driver nor CUDA's libraries are in this root folder.
check --device cuda --out /tmp/cuda &>no-gpu.out && fail "the check passed without a GPU"
(($(grep -c '^FAILED .*GPU' no-gpu.out) == 6)) || fail "the check did not carry on past a failure"
pass "its check reports each failed part and carries on"
