#!/usr/bin/env bash
# Measures each of its nodes, and fails with exit code 3 if one is slower than on its first good
# nights. Submit it from cron, with the same options every night:
#   sbatch [--nodelist=LIST --mail-type=FAIL --gpus-per-node=TYPE:N ...] jobs/nightly.sbatch [scalebench's options]
#
#SBATCH --job-name=scalebench-nightly
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
#SBATCH --time=30
#SBATCH --deadline=now+23hours
#SBATCH --output=scalebench-%j.log
set -euo pipefail
shopt -s nullglob

# Site settings. Load any modules here too.
: "${SCALEBENCH:=$(type -P scalebench || echo build/scalebench)}"
: "${MPI_PLUGIN:=pmix}"
: "${NIGHTS:=scalebench-nights}"
: "${BASELINE_NIGHTS:=30}"
: "${FAIL_BELOW:=0.97}"

if [[ -x $SCALEBENCH ]]; then program=("$SCALEBENCH"); else read -ra program <<<"$SCALEBENCH"; fi

mkdir -p -- "$NIGHTS"
NIGHTS=$(realpath -- "$NIGHTS")
name=$(date -u +%Y-%m-%dT%H%M%S)-$SLURM_JOB_ID.h5

# Tonight's file counts as failed until it has passed.
gate_night() {
  local folder=$1 tonight=$1/failed/$name gate=(--fail-below "$FAIL_BELOW") good said code=0
  good=("$folder"/good/*.h5)
  if ((${#good[@]} == 0)); then
    echo "There is no good night yet, so tonight starts the baseline, unless it stores a failure."
    # Against itself, a file can fail only by what it stores.
    "${program[@]}" compare "$tonight" "$tonight" --fail-below 0.5 >/dev/null &&
      mv -- "$tonight" "$folder/good/"
    return
  fi
  # The first nights, not the latest: a baseline that moves would follow a slow decline.
  for night in "${good[@]:0:BASELINE_NIGHTS}"; do gate+=(--baseline "$night"); done
  said=$("${program[@]}" compare "$tonight" "${gate[@]}") || code=$?
  printf '%s\n' "$said"
  ((code == 0)) || return "$code"
  if [[ $said != *"passed in doubt"* ]]; then
    mv -- "$tonight" "$folder/good/"
    return
  fi

  local doubtful=()
  for night in "$folder"/unclear/*.h5; do
    if [[ ${night##*/} > ${good[-1]##*/} ]]; then doubtful+=("$night"); fi
  done
  if ((${#doubtful[@]} > 0)); then
    echo "Tonight is in doubt, so it is judged together with the other nights since the last good one."
    "${program[@]}" compare "$tonight" "${doubtful[@]}" "${gate[@]}" >/dev/null || return
  fi
  echo "Tonight passes, but it is under the ratio, so it does not join the baseline."
  mv -- "$tonight" "$folder/unclear/"
}

# Takes the folder, srun's options, and after a -- scalebench's options.
one_night() {
  local folder=$1 placement=() code=0 nights
  while shift && [[ $1 != -- ]]; do placement+=("$1"); done
  shift
  mkdir -p -- "$folder"/{good,unclear,failed} || return
  srun "${placement[@]}" --mpi="$MPI_PLUGIN" --cpus-per-task="$SLURM_CPUS_PER_TASK" --gpu-bind=none \
    --kill-on-bad-exit "${program[@]}" run --output "$folder/failed/$name" "$@" &&
    gate_night "$folder" || code=$?
  nights=("$folder"/{good,unclear,failed}/*.h5)
  if ((${#nights[@]} > 0)); then
    "${program[@]}" report "${nights[@]}" --output "$folder/history.html" --overwrite ||
      echo "The history could not be drawn."
  fi
  return "$code"
}

if ((${SLURM_JOB_NUM_NODES:-1} == 1)); then
  one_night "$NIGHTS" -- "$@"
  exit
fi

# Each node alone, so that a dead one cannot stop the others.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
pids=()
for node in "${nodes[@]}"; do
  mkdir -p -- "$NIGHTS/$node"
  one_night "$NIGHTS/$node" --nodes=1 --nodelist="$node" --ntasks="$SLURM_NTASKS_PER_NODE" -- "$@" \
    >"$NIGHTS/$node/last.log" 2>&1 &
  pids+=($!)
done
worst=0
summary=()
for i in "${!nodes[@]}"; do
  code=0
  wait "${pids[i]}" || code=$?
  printf '\n== %s\n' "${nodes[i]}"
  cat -- "$NIGHTS/${nodes[i]}/last.log"
  case $code in
    0) summary+=("${nodes[i]}: passed") ;;
    3) summary+=("${nodes[i]}: FAILED the gate") worst=3 ;;
    *) summary+=("${nodes[i]}: FAILED, with exit code $code") worst=$((worst == 3 ? 3 : 1)) ;;
  esac
done
printf '\n'
printf '%s\n' "${summary[@]}"
exit "$worst"
