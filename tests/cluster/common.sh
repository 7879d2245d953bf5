# shellcheck shell=bash
# Starts the sourcing script again in namespaces of its own, in a scratch folder. It then has no
# network but loopback, and whatever it starts or mounts ends with it.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
root=$(realpath "$(dirname "$0")/../..")

fail() {
  echo "FAIL  $*" >&2
  tail -n 8 -- *.out >&2 2>/dev/null || true
  exit 1
}

pass() { printf 'ok    %-72s %3s s\n' "$*" "$SECONDS"; }

need() {
  command -v "$1" >/dev/null || fail "$1 is missing: install the package $2"
}

if (($$ != 1)); then
  ((EUID == 0)) || fail "this test makes namespaces, which takes root"
  need ip iproute2
  ANYGRID=$(realpath "${ANYGRID:-$root/build/anygrid}")
  export ANYGRID
  exec unshare --net --uts --ipc --pid --fork --kill-child --mount-proc bash "$0"
fi

# Open MPI and SLURM leave files in these, under names made of process and job numbers.
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mkdir /run/test /run/bin /run/tmp
export TMPDIR=/run/tmp
cd /run/test || exit
hostname localhost
ip link set lo up
# Without a second address, getaddrinfo takes the machine for one that has no IPv4.
ip address add 127.0.0.2/8 dev lo

# As after `make install`.
ln -s "$ANYGRID" /run/bin/anygrid
ln -s "$root/jobscripts/anygrid-requeue" /run/bin/
PATH=/run/bin:$PATH
# shellcheck source=tests/mpi-env.sh
source "$root/tests/mpi-env.sh"
export OMP_NUM_THREADS=1
cp "$root/tests/cluster/config.yaml" .
seq 5000 >text.txt

# await DESCRIPTION COMMAND...
await() {
  local deadline=$((SECONDS + 100))
  until "${@:2}" &>/dev/null; do
    ((SECONDS < deadline)) || fail "timed out waiting until $1"
    sleep 0.2
  done
}

# expect_in FILE TEXT
expect_in() { grep -qF -- "$2" "$1" || fail "$1 does not say '$2'"; }

steps_in() { wc -l <"$1/metrics.jsonl"; }

expect_same_as_unbroken() {
  anygrid train config.yaml --device cpu --stop-at "$(steps_in "$1")" \
    --set "checkpoints.checkpoints_path=$1-unbroken" &>unbroken.out || fail "the unbroken run failed"
  anygrid diff "$1" "$1-unbroken" &>diff.out || fail "$1 differs from an unbroken run"
}
