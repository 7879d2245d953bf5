#!/usr/bin/env bash
# Runs one job on two hosts, which are network namespaces joined by a virtual cable. One host is
# lost, in two ways, and the other continues alone.
# shellcheck source=tests/cluster/common.sh
source "$(dirname "$0")/common.sh"

printf '%s\n' '127.0.0.1 localhost' '192.0.2.1 left' '192.0.2.2 right' >hosts
mount --bind hosts /etc/hosts
ip link add left type veth peer name right
for host in left right; do
  ip netns add $host
  ip link set $host netns $host name cable
  ip -n $host address add "$(awk -v host=$host '$2 == host { print $1 }' hosts)/24" dev cable
  ip -n $host link set cable up
  ip -n $host link set lo up
done

# Stands in for ssh: on HOST COMMAND...
cat >/run/bin/on <<'EOF'
#!/bin/sh
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
EOF
chmod +x /run/bin/on
export OMPI_MCA_plm_rsh_agent=on PRTE_MCA_plm_ssh_agent=on
mpirun="mpirun --mca btl self,vader,tcp --mca btl_tcp_if_include cable --mca oob_tcp_if_include cable"

train="anygrid train config.yaml --device cpu --set checkpoints.checkpoints_path=run"
train+=" --set checkpoints.checkpoint_interval=10 --set checkpoints.keep_last=2"
has_reached() { (($(steps_in run) >= $1)); }
has_ended() { ! kill -0 "$job"; }

# start_on_both LOG TRAIN_FLAG...: returns once two more checkpoints have been begun.
start_on_both() {
  local goal=25
  [[ ! -e run ]] || goal=$(($(steps_in run) + 25))
  on left "$mpirun" --host left:2,right:2 "$train" "${@:2}" &>"$1" &
  job=$!
  await "the job trains on both hosts" has_reached $goal
}

kill_right_host() { ip netns pids right | xargs -r kill -KILL; }

left_ranks_have_ended() { [[ $(ip netns pids left | xargs -I{} cat /proc/{}/comm) != *anygrid* ]]; }

expect_failure() {
  await "the job has ended" has_ended
  if wait "$job"; then fail "the job claims success without half of its ranks"; fi
}

continue_on_left() {
  on left "$mpirun" -n 2 "$train" --pp 2 --stop-at $(($(steps_in run) + 5)) &>alone.out ||
    fail "the restart on one host failed"
  grep -q '^start .*step-0*[1-9]' alone.out || fail "it did not resume"
  expect_same_as_unbroken run
}

on left "$mpirun" --host left:2,right:2 anygrid selftest --device cpu &>selftest.out ||
  fail "selftest failed across the hosts"
expect_in selftest.out "4 ranks on 2 nodes"
pass "selftest passes on two hosts"

start_on_both killed.out --tp 2 --zero 1
kill_right_host
expect_failure
continue_on_left
pass "one host is killed; the other continues, equal to an unbroken run"

start_on_both unplugged.out --tp 2 --pp 2 --set general.stall_timeout_seconds=3
ip -n right link set cable down
await "the stall is reported" grep -q 'Not answering: rank 2 on right, rank 3 on right' unplugged.out
await "the ranks on the left have ended" left_ranks_have_ended
# mpirun itself waits for its daemon on the right until TCP gives up, which takes many minutes.
kill_right_host
ip -n right link set cable up
expect_failure
continue_on_left
pass "one host falls silent and is named; the other continues, equal to an unbroken run"
