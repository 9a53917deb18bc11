#!/usr/bin/env bash
# Drains a node that has failed scalebench check twice, with the reason. In slurm.conf,
#   HealthCheckProgram=/path/to/health-check.sh
# checks each node alone, beside people's jobs. As an administrator's job it checks the network too:
#   sbatch --nodelist=LIST --exclusive --gpus-per-node=N jobs/health-check.sh --level standard
#
#SBATCH --job-name=scalebench-health
#SBATCH --no-kill
#SBATCH --ntasks-per-node=1
#SBATCH --mem=0
#SBATCH --time=15
#SBATCH --output=scalebench-%j.log
set -euo pipefail

# Slurm would drain the node at once for a prolog or an epilog that fails.
[[ -z ${SLURM_SCRIPT_CONTEXT:-} ]] || trap 'exit 0' EXIT

# Site settings. slurmd passes on no environment, so set them here.
export PATH=$PATH:/usr/local/bin:/usr/bin:/bin
: "${SCALEBENCH:=$(type -P scalebench || echo build/scalebench)}"
: "${MPI_PLUGIN:=pmix}"
: "${STATE:=/var/lib/scalebench}"
: "${TEXTFILE:=}" # such as /var/lib/prometheus/node-exporter/scalebench.prom
: "${FAILURES_TO_DRAIN:=2}"

if [[ -x $SCALEBENCH ]]; then program=("$SCALEBENCH"); else read -ra program <<<"$SCALEBENCH"; fi

refuse() { echo "health-check.sh: $1" >&2 && exit 2; }

[[ $FAILURES_TO_DRAIN =~ ^[1-9][0-9]*$ ]] || refuse "FAILURES_TO_DRAIN must be 1 or more."
burn=0 previous=
for word; do
  case ${word%%=*} in
    --format) refuse "the script sets --format itself. TEXTFILE names a file for the metrics." ;;
    -h | --help | --version) refuse "$word would check nothing. Give it to scalebench check." ;;
  esac
  [[ ! $previous=$word =~ --level=[Bb] ]] || ((burn > 0)) || burn=180
  [[ ! $previous=$word =~ --duration=0*([0-9]+) ]] || burn=${BASH_REMATCH[1]}
  previous=$word
done

# slurmd ends its health check after 60 s. A prolog or an epilog has a job's variables too.
in_job=$([[ -n ${SLURM_JOB_ID:-} && -z ${SLURM_SCRIPT_CONTEXT:-} ]] && echo 1 || echo 0)
if ((in_job && burn > 0)); then
  minutes=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%L |
    awk -F '[-:]' 'NF > 1 { print $(NF - 1) + 60 * (NF > 2 ? $(NF - 2) : 0) + 1440 * (NF > 3 ? $1 : 0) }')
  ((${minutes:-burn} * 60 >= burn)) ||
    refuse "a burn-in of $burn s does not fit in the job's time limit. Raise it with sbatch --time."
fi

{ mkdir -p -- "$STATE" && [[ -w $STATE ]]; } || refuse "failures cannot be counted in $STATE. Set STATE."
STATE=$(realpath -- "$STATE")
exec {lock}>"$STATE/lock"
flock --nonblock "$lock" || exit 0 # the last check is still running

launcher=(env)
options=(--timeout 15)
declare -A node_of=()
if ((in_job && ${SLURM_JOB_NUM_NODES:-1} > 1)); then
  # A node that does not answer now would keep the others from starting. It counts as failed.
  # shellcheck disable=SC2016 # each node expands it
  while read -r node host; do
    node_of[$host]=$node
  done < <(timeout --signal=KILL 30 srun --mpi=none --no-kill --overlap bash -c 'echo "$SLURMD_NODENAME $(uname -n)"')
  ((${#node_of[@]} > 0)) || { echo "health-check.sh: no node answers." >&2 && exit 1; }
  launcher=(srun --mpi="$MPI_PLUGIN" --nodes="${#node_of[@]}" --ntasks="${#node_of[@]}"
    --nodelist="$(IFS=, && echo "${node_of[*]}")" --overlap --no-kill --kill-on-bad-exit=0 --wait=0
    --cpu-bind=none --gpu-bind=none)
  options=()
  for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    [[ " ${node_of[*]} " == *" $node "* ]] || { options+=(--absent "$node") && node_of[$node]=$node; }
  done
fi

# Only a check that failed counts against a node. An error of the program itself would drain them all.
# srun gives the code of a signal when the check has had to end a frozen node's task.
status=0
metrics=$("${launcher[@]}" "${program[@]}" check "${options[@]}" "$@" --format prometheus) || status=$?
((status == 0 || status == 3 || (status > 128 && ${#metrics} > 0))) || exit "$status"

# No error from here on may keep a bad node in service.
status=0
if [[ -n $TEXTFILE ]] && ! { printf '%s\n' "$metrics" >"$TEXTFILE.new" && mv -T -- "$TEXTFILE.new" "$TEXTFILE"; }; then
  echo "health-check.sh: the metrics cannot be written to $TEXTFILE. Failures still count." >&2
  status=1
fi

# A check of a GPU or node has a file, with a line for each run that it has failed since it last
# passed. So a skip, as on a busy GPU, neither counts nor forgives.
run=$(date +%s.%N)
row='^scalebench_check_(status|failure)\{host="(.*)",gpu=".*",uuid="([^"/]*)",check="([a-z-]*)",[a-z]*="(.*)"\} 1$'
declare -A reason_of
while IFS= read -r line; do
  [[ $line =~ $row ]] || continue
  kind=${BASH_REMATCH[1]} host=${BASH_REMATCH[2]} uuid=${BASH_REMATCH[3]}
  check=${BASH_REMATCH[4]} text=${BASH_REMATCH[5]}
  if ((${#node_of[@]} > 0)); then node=${node_of[$host]}; else node=${SLURMD_NODENAME:-$(hostname --short)}; fi
  if [[ $kind == failure ]]; then
    mkdir -p "$STATE/$node"
    echo "$run" >>"$STATE/$node/$check-$uuid"
    reason_of[$node]=${reason_of[$node]:-"$check${uuid:+ $uuid}: $text"}
  elif [[ $text == pass && -e $STATE/$node/$check-$uuid ]]; then
    rm "$STATE/$node/$check-$uuid"
  fi
done <<<"$metrics"

for node in "${!reason_of[@]}"; do
  failures=$(sort --unique "$STATE/$node"/* | wc --lines)
  printf '%s has failed %s of %s times. %s\n' "$node" "$failures" "$FAILURES_TO_DRAIN" "${reason_of[$node]}"
  ((failures >= FAILURES_TO_DRAIN)) || continue
  # A node that is already out of service keeps its reason.
  if [[ $(sinfo --noheader --nodes="$node" --format=%T) != *@(drain|down)* ]]; then
    scontrol update NodeName="$node" State=DRAIN Reason="scalebench: ${reason_of[$node]}" ||
      { status=1 && continue; }
  fi
  rm "$STATE/$node"/*
done
exit "$status"
