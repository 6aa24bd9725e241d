#!/bin/bash
# The workers of head.sbatch, which submits this script. Add your pre-emptible partition or QOS.
#
#SBATCH --job-name=distmfcc-worker --array=1-8
#SBATCH --nodes=1 --ntasks=1 --gres=gpu:1 --cpus-per-task=16 --mem=64G --time=1-00:00:00
#SBATCH --requeue --open-mode=append

# One that starts after its scheduler has gone gives up.
exec dask cuda worker "${1:?Give the address of the scheduler}" --death-timeout 120 \
    --preload distmfcc.cluster.tls --no-dashboard --dashboard-address 127.0.0.1:0
