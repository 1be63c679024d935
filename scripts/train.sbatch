#!/usr/bin/env bash
# Two nodes of eight GPUs. From the repository's root, on a disk that the nodes share:
#   sbatch scripts/train.sbatch --config configs/wm_8b.py
# Submit it again to continue. Twenty minutes before the time limit, SIGTERM makes the run save:
# enough for two 8B checkpoints, one of them already under way, at 150 MB/s.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@1200
set -euo pipefail

# Have one task for each GPU, as here, or one for each node.
srun .venv/bin/python scripts/train.py "$@"
