#!/usr/bin/env bash
# usage: scripts/test.sh [--cuda 12|13|none]
#
# Installs what is missing, builds everything and runs every test. Tests that need a GPU, a browser
# or the right to make namespaces say so and skip where there is none.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

case $#:${1:-} in
  0:) ;;
  2:--cuda) cuda=$2 ;;
  1:--cuda=*) cuda=${1#*=} ;;
  *) die 2 "usage: scripts/test.sh [--cuda 12|13|none]" ;;
esac

find_python() {
  for python in python3 /usr/bin/python3; do
    "$python" -c 'import h5py, numpy, pytest, xdist' 2>/dev/null && return
  done
}

# Slurm is never installed beside a cluster's own.
needs+=(
  "has_header gmock/gmock.h; libgtest-dev libgmock-dev; gtest gmock"
  "has_header rapidcheck.h; librapidcheck-dev; rapidcheck"
  "find_python; python3-h5py python3-pytest python3-pytest-xdist; h5py pytest pytest-xdist"
  "test -d /usr/share/datasets/fashion-mnist; dataset-fashion-mnist;"
  "has h5dump; hdf5-tools;"
  "has ip tc; iproute2;"
  "has_any chromium chromium-browser; chromium;"
  "has_any sbatch slurmd; slurmctld slurmd slurm-client munge;"
)
PATH=$PATH:/usr/sbin

set_up none
build all
find_python

cd "$root"
status=0
export SCALEBENCH=$build_dir/scalebench
# Slurm's tests mostly wait, so they run beside the others.
slurm_tests=tests/end_to_end/test_slurm.py
"$python" -m pytest --quiet -m "not alone" "$slurm_tests" >"$build_dir/slurm_tests.log" 2>&1 &
slurm_pid=$!
trap 'kill "$slurm_pid"; exit 1' INT TERM
# Hundreds of GPU tests may skip for one reason, which is printed once.
ctest --test-dir "$build_dir" --verbose --no-tests=error | sed '/: Skipped$/d' | uniq || status=1
# The tests of one file stay in one process, since they may share a run.
"$python" -m pytest --quiet --durations=5 -m "not alone" --ignore "$slurm_tests" \
  --numprocesses "${JOBS:-$(nproc)}" --maxprocesses 8 --dist loadfile || status=1
wait "$slurm_pid" || status=1
trap - INT TERM
cat "$build_dir/slurm_tests.log"
"$python" -m pytest --quiet -m alone || status=1
exit "$status"
