#!/usr/bin/env bash
# Checks a list of nodes, and writes good.txt, bad.txt, unchecked.txt, results.h5 and report.html.
# It fails with exit code 3 if a node is bad, 1 if one could not be checked, and 2 for a bad option.
#   sbatch --nodelist=LIST [--gpus-per-node=N ...] jobs/acceptance.sbatch [options of scalebench check]
#
#SBATCH --job-name=scalebench-acceptance
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=1
#SBATCH --mem=0
#SBATCH --time=60
#SBATCH --output=scalebench-%j.log
set -euo pipefail
shopt -s nullglob

# Site settings. Load any modules, and export any NCCL_SOCKET_IFNAME or NCCL_IB_HCA, here too.
: "${SCALEBENCH:=$(type -P scalebench || echo build/scalebench)}"
: "${MPI_PLUGIN:=pmix}"
: "${REPORT:=scalebench-$SLURM_JOB_ID}"
: "${BURN_IN_SECONDS:=}"
: "${ANSWER_SECONDS:=30}" # for a node to start the program

if [[ -x $SCALEBENCH ]]; then program=("$SCALEBENCH"); else read -ra program <<<"$SCALEBENCH"; fi

refuse() { echo "acceptance.sbatch: $1" >&2 && exit 2; }

level='' duration='' options=()
while (($# > 0)); do
  word=$1 && shift
  case $word in
    --level=* | --duration=*) set -- "${word%%=*}" "${word#*=}" "$@" ;;
    --level | --duration)
      [[ -n ${1:-} ]] || refuse "$word needs a value."
      declare "${word#--}=$1" && shift ;;
    -o* | --output | --output=* | --overwrite | --format | --format=* | --absent | --absent=*)
      refuse "the job sets ${word%%=*} itself. Its files go in the folder that REPORT names." ;;
    -h | --help | --version) refuse "${word} would check nothing. Give it to scalebench check." ;;
    *) options+=("$word") ;;
  esac
done
if [[ -n $BURN_IN_SECONDS ]]; then
  [[ ${level:=burn-in} == [Bb]* ]] || refuse "BURN_IN_SECONDS does not go with --level $level."
  [[ ${duration:=$BURN_IN_SECONDS} == "$BURN_IN_SECONDS" ]] ||
    refuse "BURN_IN_SECONDS and --duration differ. Give one of them."
fi
if [[ $level == [Bb]* ]]; then : "${duration:=180}"; fi
[[ ${duration:-0} =~ ^[0-9]{1,9}(\.[0-9]*)?$ ]] || refuse "'$duration' is not a number of seconds."
[[ $ANSWER_SECONDS =~ ^[1-9][0-9]*$ ]] || refuse "ANSWER_SECONDS must be a whole number."
options+=(--level "${level:-standard}" ${duration:+--duration "$duration"})

# The other checks take their time too, and more of it on a larger cluster.
burn=$((10#0${duration%.*}))
needed=$((burn > 0 ? burn + 30 + (burn < 6000 ? burn / 10 : 600) : 0))
has_time() {
  local left pattern='^(([0-9]+)-)?(([0-9]+):)?([0-9]+):([0-9]+)$'
  left=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%L) && [[ $left =~ $pattern ]] || return 0
  local -n part=BASH_REMATCH
  ((((10#0${part[2]} * 24 + 10#0${part[4]}) * 60 + 10#${part[5]}) * 60 + 10#${part[6]} >= needed))
}
has_time || refuse "a burn-in of $burn s does not fit in the job's time limit. \
Submit it with sbatch --time=$((needed / 60 + 2)), or shorten the burn-in."

mkdir -- "$REPORT" || refuse "REPORT must name a new folder."
REPORT=$(realpath -- "$REPORT")
calls=$REPORT/.calls
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
present=("${nodes[@]}")
declare -A host_of=() absent=()

# `step NODE...` starts the command line of a job step with one task on each node.
step() {
  srun=(srun --nodes="$#" --ntasks="$#" --nodelist="$(IFS=, && echo "$*")" --overlap --no-kill
    --kill-on-bad-exit=0 --cpu-bind=none --gpu-bind=none)
}

# The lists are written from the results, which the check saves as it goes.
write_lists() {
  local file row node list files=("$REPORT"/attempt-*.h5 "$REPORT"/results.h[5])
  local -A verdict_of reasons_of
  local text='"?((\\.|[^"\\])*)"?'
  local failure="^ *\\{\"host\": $text, .*\"uuid\": $text, \"check\": $text, \"status\": \"fail\""
  failure+=".*\"message\": $text, \"source\""
  for file in "${files[@]}"; do
    while IFS=$'\t' read -r host row; do
      case $row in
        accepted) [[ $file != */results.h5 ]] || verdict_of[$host]=good ;;
        *) [[ ${reasons_of[$host]:-} == *"$row"* ]] || reasons_of[$host]+=${reasons_of[$host]:+ }$row ;;
      esac
    done < <("${program[@]}" show "$file" --by check --format json | sed -nE \
      -e "/\"status\": \"fail\"/{s/$failure.*/\\1\\t\\5 \\3: \\7/; s/ null:/:/; p}" \
      -e "/\"check\": \"gpus\".*\"node_verdict\": \"accepted\"/s/^ *\\{\"host\": $text, .*/\\1\\taccepted/p")
  done
  for list in good bad unchecked; do : >"$REPORT/$list.txt"; done
  for node in "${nodes[@]}"; do
    local host=${host_of[$node]:-$node}
    if [[ -n ${reasons_of[$host]:-}${absent[$node]:-} ]]; then
      printf '%s\t%s\n' "$node" "${absent[$node]:-${reasons_of[$host]}}" >>"$REPORT/bad.txt"
    else
      printf '%s\n' "$node" >>"$REPORT/${verdict_of[$host]:-unchecked}.txt"
    fi
  done
  ((${#files[@]} == 0)) || "${program[@]}" report "${files[@]}" --overwrite --output "$REPORT/report.html"
}

conclude() {
  trap '' TERM
  rm -rf -- "$calls"
  write_lists || true
  for list in good unchecked bad; do
    printf '\n%s nodes: %s\n' "${list^}" "$(wc --lines <"$REPORT/$list.txt")"
    cat "$REPORT/$list.txt"
  done
  [[ ! -s $REPORT/bad.txt ]] || exit 3
  [[ ! -s $REPORT/unchecked.txt ]] || exit 1
  exit 0
}

# `leave_out REASON NODE...`
leave_out() {
  local node others=()
  for node in "${@:2}"; do absent[$node]="gpus: $1" && echo "$node is left out. $1" >&2; done
  for node in "${present[@]}"; do [[ -n ${absent[$node]:-} ]] || others+=("$node"); done
  present=("${others[@]}")
}

# A node's host name need not be Slurm's name for it.
call() {
  step "$@"
  # shellcheck disable=SC2016 # each node expands it
  timeout --signal=KILL "$ANSWER_SECONDS" "${srun[@]}" --mpi=none bash -c \
    '"${@:2}" --version >/dev/null && uname -n >"$1/$SLURMD_NODENAME"' bash "$calls" "${program[@]}" || true
}

# One dead node can spoil the call of all, so each that is silent is called again by itself.
roll_call() {
  local node silent=()
  rm -rf -- "$calls" && mkdir -- "$calls"
  call "${present[@]}"
  for node in "${present[@]}"; do [[ -s $calls/$node ]] || call "$node" & done
  wait
  for node in "${present[@]}"; do
    if [[ -s $calls/$node ]]; then host_of[$node]=$(<"$calls/$node"); else silent+=("$node"); fi
  done
  if ((${#silent[@]} == ${#present[@]})); then
    echo "No node can start $SCALEBENCH, or write to $REPORT." >&2 && conclude
  fi
  leave_out "The node gave no answer in $ANSWER_SECONDS s. See whether it is up, and can run the program." "${silent[@]}"
}

can_join() {
  step "$@"
  timeout --signal=KILL $((2 * ANSWER_SECONDS)) "${srun[@]}" --mpi="$MPI_PLUGIN" --wait=5 \
    "${program[@]}" check --device cpu --timeout 10 >/dev/null 2>&1
}

# Adds to `joined` those of the nodes that can start MPI with it, and halves the list to find the rest.
join() {
  if can_join "${joined[@]}" "$@"; then
    joined+=("$@")
  elif (($# == 1)); then
    cut_off+=("$1")
  else
    join "${@:1:$# / 2}"
    join "${@:$# / 2 + 1}"
  fi
}

# It starts from two nodes that can reach each other. If none of the first can, MPI is at fault.
find_cut_off() {
  local first second node others=()
  for pair in "0 1" "1 2" "0 2" "2 3"; do
    read -r first second <<<"$pair"
    joined=("${present[first]:-}" "${present[second]:-}") cut_off=()
    if [[ -z ${joined[1]} ]] || ! can_join "${joined[@]}"; then continue; fi
    for node in "${present[@]}"; do [[ " ${joined[*]} " == *" $node "* ]] || others+=("$node"); done
    ((${#others[@]} == 0)) || join "${others[@]}"
    leave_out "The node cannot start MPI with the others. Check its network adapters and cables." "${cut_off[@]}"
    return
  done
}

# The check outlives a node that freezes. It notes the first task to end, in case that one crashes.
check() {
  local names=("${!absent[@]}")
  for i in "${!names[@]}"; do names[i]=${host_of[${names[i]}]:-${names[i]}}; done
  step "${present[@]}"
  # shellcheck disable=SC2016 # each node expands it
  "${srun[@]}" --mpi="$MPI_PLUGIN" --wait=0 bash -c \
    '"${@:2}"; code=$?; (set -C; echo "$code $SLURMD_NODENAME" >"$1") 2>/dev/null; exit "$code"' \
    bash "$calls/.first" "${program[@]}" check "${options[@]}" --output "$REPORT/results.h5" \
    ${names[0]:+--absent "$(IFS=, && echo "${names[*]}")"} >"$REPORT/check.txt" &
  wait $! || true
}

is_complete() {
  [[ -e $REPORT/results.h5 ]] &&
    [[ $("${program[@]}" show "$REPORT/results.h5" --by check --format json | sed -n 2p) == *'"complete": true'* ]]
}

write_lists
trap conclude TERM # at the time limit
roll_call
# Some launchers end all the tasks when one dies. The check then starts again without that node.
for attempt in 1 2 3; do
  check
  code=0 crashed=''
  [[ ! -s $calls/.first ]] || read -r code crashed <"$calls/.first"
  if ((code == 2)); then
    [[ -e $REPORT/results.h5 || -e $REPORT/attempt-1.h5 ]] || rm -r -- "$REPORT"
    exit 2
  fi
  if is_complete; then break; fi
  before=${#present[@]}
  roll_call
  if ((${#present[@]} == before && code > 128)); then
    leave_out "The check died of signal $((code - 128)) on this node. Read its dmesg." "$crashed"
  elif ((${#present[@]} == before)) && [[ ! -e $REPORT/results.h5 ]]; then
    find_cut_off
  fi
  if ((${#present[@]} == before || ${#present[@]} == 0 || attempt == 3)) || ! has_time; then break; fi
  [[ ! -e $REPORT/results.h5 ]] || mv -- "$REPORT/results.h5" "$REPORT/attempt-$attempt.h5"
done
conclude
