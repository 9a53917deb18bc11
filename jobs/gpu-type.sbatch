#!/usr/bin/env bash
# One task of the array that gpu-types.sh submits.
#
#SBATCH --job-name=scalebench
#SBATCH --nodes=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=120
#SBATCH --output=scalebench-%A_%a.log
set -euo pipefail

# Site settings. Load any modules here too. The build must cover every type of GPU.
: "${SCALEBENCH:=$(type -P scalebench || echo build/scalebench)}"
: "${MPI_PLUGIN:=pmix}"

if [[ -x $SCALEBENCH ]]; then program=("$SCALEBENCH"); else read -ra program <<<"$SCALEBENCH"; fi

read -ra types <<<"$GPU_TYPES"
type=${types[SLURM_ARRAY_TASK_ID]}
exec srun --mpi="$MPI_PLUGIN" --cpus-per-task="$SLURM_CPUS_PER_TASK" --gpu-bind=none \
  --kill-on-bad-exit "${program[@]}" run --output "scalebench-$SLURM_ARRAY_JOB_ID-$type.h5" "$@"
