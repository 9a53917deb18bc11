#!/usr/bin/env bash
# Scaling curves over several whole nodes, and then a probe of the links, which names a bad node.
#   sbatch [--nodes=N --gpus-per-node=N --ntasks-per-node=N ...] jobs/many-nodes.sbatch [options]
#
#SBATCH --job-name=scalebench
#SBATCH --nodes=4
#SBATCH --exclusive
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
#SBATCH --time=60
#SBATCH --output=scalebench-%j.log
set -euo pipefail

# Site settings. Load any modules, and export any NCCL_SOCKET_IFNAME or NCCL_IB_HCA, here too.
: "${SCALEBENCH:=$(type -P scalebench || echo build/scalebench)}"
: "${MPI_PLUGIN:=pmix}"
: "${RESULTS:=scalebench-$SLURM_JOB_ID.h5}"

if [[ -x $SCALEBENCH ]]; then program=("$SCALEBENCH"); else read -ra program <<<"$SCALEBENCH"; fi

launch() {
  srun --mpi="$MPI_PLUGIN" --cpus-per-task="$SLURM_CPUS_PER_TASK" --gpu-bind=none \
    --kill-on-bad-exit "${program[@]}" "$@"
}

# Those of the options that the probe takes too. Its file is named after the run's.
shared=()
previous=
for word; do
  if [[ $word =~ ^--(device|select-gpus|timeout|label|share-gpu|strict|overwrite|format)(=|$) ||
    $previous =~ ^--(device|select-gpus|timeout|label|format)$ ]]; then
    shared+=("$word")
  fi
  [[ $word != --resume ]] || shared+=(--overwrite)
  case $previous:$word in
    -o:* | --output:*) RESULTS=$word ;;
    *:--output=*) RESULTS=${word#*=} ;;
  esac
  previous=$word
done

# The probe matters most when the run has failed, unless its options were refused.
status=0
launch run --output "$RESULTS" "$@" || status=$?
((status != 2)) || exit 2
launch probe --only allreduce --output "${RESULTS%.h5}-links.h5" "${shared[@]}" ||
  status=$((status ? status : $?))
exit "$status"
