#!/bin/bash
# A job on one node, which goes on after pre-emption and beyond the time limit:
#
#   sbatch jobs/slurm/one-node.sbatch jobs/librispeech.yaml
#
#SBATCH --job-name=distmfcc
#SBATCH --nodes=1 --ntasks=1 --gres=gpu:1 --cpus-per-task=16 --mem=64G --time=4:00:00
#SBATCH --requeue --open-mode=append --signal=B:USR1@120
set -eu

# Slurm requeues a pre-empted job by itself, but not one whose time is up.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1
# Not every Slurm finds the processes that a script leaves.
trap 'jobs -p | xargs -r kill || true; wait' EXIT

# Bash runs a trap only between commands, or in `wait`.
distmfcc submit "$@" &
wait $!
