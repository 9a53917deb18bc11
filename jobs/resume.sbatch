#!/usr/bin/env bash
# A long sweep on a short or preemptible queue. Near its time limit the job requeues itself, and
# every start measures only the points that are still pending. It must get the same GPU model each
# time, so on a mixed cluster give --gpus-per-node=TYPE:N.
#   sbatch [sbatch's options] jobs/resume.sbatch [scalebench's options]
#
#SBATCH --job-name=scalebench
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=30
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
#SBATCH --output=scalebench-%j.log
set -euo pipefail

# Site settings. Load any modules here too.
: "${SCALEBENCH:=$(type -P scalebench || echo build/scalebench)}"
: "${MPI_PLUGIN:=pmix}"
: "${RESULTS:=scalebench-$SLURM_JOB_ID.h5}"
: "${MOST_RESTARTS:=10}"

if [[ -x $SCALEBENCH ]]; then program=("$SCALEBENCH"); else read -ra program <<<"$SCALEBENCH"; fi
[[ $MOST_RESTARTS =~ ^(0|[1-9][0-9]*)$ ]] || { echo "MOST_RESTARTS must be a whole number." >&2 && exit 2; }

# A point that never fits in the time limit must not requeue the job for ever.
requeue() {
  if ((${SLURM_RESTART_COUNT:-0} < MOST_RESTARTS)); then scontrol requeue "$SLURM_JOB_ID"; fi
  wait "$sweep"
  exit
}

# In the background, since bash runs a trap only between commands.
srun --mpi="$MPI_PLUGIN" --cpus-per-task="$SLURM_CPUS_PER_TASK" --gpu-bind=none \
  --kill-on-bad-exit "${program[@]}" run --resume --output "$RESULTS" "$@" &
sweep=$!
trap requeue USR1
wait "$sweep"
