#!/usr/bin/env bash
# Scaling curves over the GPUs of one node.
#   sbatch [--gpus-per-node=N --ntasks-per-node=N ...] jobs/one-node.sbatch [scalebench's options]
#
#SBATCH --job-name=scalebench
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=30
#SBATCH --output=scalebench-%j.log
set -euo pipefail

# Site settings. Load any modules here too.
: "${SCALEBENCH:=$(type -P scalebench || echo build/scalebench)}"
: "${MPI_PLUGIN:=pmix}"
: "${RESULTS:=scalebench-$SLURM_JOB_ID.h5}"

if [[ -x $SCALEBENCH ]]; then program=("$SCALEBENCH"); else read -ra program <<<"$SCALEBENCH"; fi

# The command probe may come before the options.
command=run
if [[ ${1:--} != -* ]]; then command=$1 && shift; fi

# With --gpu-bind=none every rank sees its node's other GPUs, which NCCL needs for peer access.
exec srun --mpi="$MPI_PLUGIN" --cpus-per-task="$SLURM_CPUS_PER_TASK" --gpu-bind=none \
  --kill-on-bad-exit "${program[@]}" "$command" --output "$RESULTS" "$@"
