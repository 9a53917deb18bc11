#!/usr/bin/env bash
# Compares the results of the array that gpu-types.sh submits. It needs no GPU.
#
#SBATCH --job-name=scalebench-gather
#SBATCH --ntasks=1
#SBATCH --mem=2G
#SBATCH --time=5
#SBATCH --output=scalebench-%j.log
set -euo pipefail

: "${SCALEBENCH:=$(type -P scalebench || echo build/scalebench)}"

if [[ -x $SCALEBENCH ]]; then program=("$SCALEBENCH"); else read -ra program <<<"$SCALEBENCH"; fi

files=()
for type in $GPU_TYPES; do
  file=scalebench-$1-$type.h5
  if [[ -e $file ]]; then files+=("$file"); else echo "$type left no results; see its log" >&2; fi
done
"${program[@]}" report "${files[@]}" --output "scalebench-$1.html"
if ((${#files[@]} > 1)); then "${program[@]}" compare "${files[@]}"; fi
