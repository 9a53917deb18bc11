#!/usr/bin/env bash
# Submits an array with one task for each type of GPU, and a job that then compares their results.
#   jobs/gpu-types.sh [sbatch's options --] [scalebench's options]
set -euo pipefail
jobs=$(dirname "${BASH_SOURCE[0]}")

# Site settings. The types are those that `sinfo -o %G` prints; the first is the baseline.
: "${GPU_TYPES:=1080ti titanv}"
: "${GPUS:=4}"
export GPU_TYPES

options=("$@")
site=()
for i in "${!options[@]}"; do
  if [[ ${options[i]} == -- ]]; then
    site=("${options[@]:0:i}") options=("${options[@]:i+1}")
    break
  fi
done
for word in "${options[@]}"; do
  if [[ $word =~ ^(-o|--output(=|$)) ]]; then
    echo "Each type of GPU gets a results file of its own, so ${word%%=*} cannot be given." >&2
    exit 2
  fi
done
read -ra types <<<"$GPU_TYPES"
task=(--ntasks-per-node="$GPUS" "${site[@]}" "$jobs/gpu-type.sbatch" "${options[@]}")

for type in "${types[@]}"; do
  if ! answer=$(sbatch --test-only --gres="gpu:$type:$GPUS" "${task[@]}" 2>&1); then
    echo "Slurm refuses $GPUS GPUs of type $type ($answer). Set GPU_TYPES and GPUS." >&2
    exit 2
  fi
done

# An array's tasks all start with one request, so it is held while each is given its own GPUs.
array=$(sbatch --parsable --hold --array="0-$((${#types[@]} - 1))" "${task[@]}")
array=${array%%;*}
trap 'scancel "$array"' ERR
for i in "${!types[@]}"; do
  scontrol update JobId="${array}_$i" Gres="gpu:${types[i]}:$GPUS"
done

# afterany, so that one failed type does not cost the others their report.
gather=$(sbatch --parsable --dependency="afterany:$array" "${site[@]}" "$jobs/gather.sbatch" "$array")
scontrol release "$array"
echo "Submitted the array $array, and job ${gather%%;*} to write scalebench-$array.html"
