#!/bin/bash
# A job whose workers are Slurm jobs of their own, which may start late and be pre-empted.
# This part needs no GPU. It submits the workers' script that it is given, and cancels them after.
#
#   sbatch jobs/slurm/head.sbatch jobs/slurm/workers.sbatch jobs/librispeech.yaml
#
#SBATCH --job-name=distmfcc-head
#SBATCH --nodes=1 --ntasks=1 --cpus-per-task=4 --mem=16G --time=1-00:00:00
#SBATCH --requeue --open-mode=append
set -eu
: "${DASK_CONFIG:?Name the dask.yaml that jobs/dask-settings.sh makes}"
script=${1:?Give the script of the workers, and then the job}
shift

stop() {
    [ -z "${workers-}" ] || scancel "${workers%;*}" || true
    jobs -p | xargs -r kill || true
    wait
}
trap stop EXIT

# The scheduler takes a free port, and writes its address once it listens.
contact=$(mktemp -d)/scheduler.json
dask scheduler --host "tls://${SCHEDULER_HOST:-$(hostname)}" --port 0 --scheduler-file "$contact" \
    --no-dashboard --dashboard-address 127.0.0.1:0 2>> "slurm-$SLURM_JOB_ID-scheduler.out" &
until grep -qs '^}' "$contact"; do kill -0 $!; sleep 0.2; done
address=$(grep -o 'tls://[^"]*' "$contact")
rm -r "${contact%/*}"

workers=$(sbatch --parsable "$script" "$address")

distmfcc submit --scheduler "$address" "$@" &
wait $!
