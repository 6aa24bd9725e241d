#!/bin/bash
# A job on a cluster that lasts as long as one allocation. The first node also has the scheduler.
#
#   sbatch --nodes=4 jobs/slurm/several-nodes.sbatch jobs/librispeech.yaml
#
#SBATCH --job-name=distmfcc
#SBATCH --nodes=2 --ntasks-per-node=1 --gres=gpu:1 --cpus-per-task=16 --mem=64G --time=4:00:00
#SBATCH --requeue --open-mode=append --signal=B:USR1@120
set -eu
: "${DASK_CONFIG:?Name the dask.yaml that jobs/dask-settings.sh makes}"

# Slurm requeues a pre-empted job by itself, but not one whose time is up.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1
# Not every Slurm finds the processes that a script leaves.
trap 'jobs -p | xargs -r kill || true; wait' EXIT

# The scheduler takes a free port, and writes its address once it listens.
contact=$(mktemp -d)/scheduler.json
dask scheduler --host "tls://${SCHEDULER_HOST:-$(hostname)}" --port 0 --scheduler-file "$contact" \
    --no-dashboard --dashboard-address 127.0.0.1:0 2>> "slurm-$SLURM_JOB_ID-scheduler.out" &
until grep -qs '^}' "$contact"; do kill -0 $!; sleep 0.2; done
address=$(grep -o 'tls://[^"]*' "$contact")
rm -r "${contact%/*}"

# The job goes on without a node whose workers fail.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 \
    --open-mode=append --output=slurm-%j-workers.out \
    dask cuda worker "$address" --preload distmfcc.cluster.tls \
    --no-dashboard --dashboard-address 127.0.0.1:0 &

distmfcc submit --scheduler "$address" "$@" &

# If all workers or the scheduler end first, the job would wait for them in vain.
wait -n || true
kill $! 2>/dev/null || true
wait $!
