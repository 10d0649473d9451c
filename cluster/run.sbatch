#!/bin/bash
# The whole job in one Slurm allocation, with a worker process for each core:
#
#   sbatch cluster/run.sbatch CORPUS OUT [options of asrbatch run]
#
# For more than one node, let this job only plan, and start the workers as jobs of their own:
#
#   sbatch --cpus-per-task=2 --mem=16G cluster/run.sbatch CORPUS OUT --cluster cluster/slurm.yaml
#
# Submit it from an environment that has asrbatch. A requeued job goes on where it stopped.
#SBATCH --job-name=asrbatch
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=24G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export NUMBA_CACHE_DIR=$scratch

# Not every site confines a job to its cores, so say how many there are.
placement=(--workers "${SLURM_CPUS_PER_TASK:-1}")
for word in "$@"; do
    case $word in --workers* | --cluster* | --scheduler*) placement=() ;; esac
done
asrbatch run "$@" ${placement[@]+"${placement[@]}"}
