#!/bin/bash
# Ten seeds of two strategies, one run to each task of an array:  sbatch examples/sweep.sbatch
#SBATCH --job-name=reverie
#SBATCH --array=0-19
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60

reverie sweep es --env LunarLander-v3 --seeds 0-9 --vary search.strategy=cma,pepg \
    --index "$SLURM_ARRAY_TASK_ID" "$@" &
run=$!
task="${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"  # SLURM_JOB_ID may be the whole array's

# A minute before the time limit: have the run save, and go back in the queue to continue it.
trap 'kill -USR1 $run; wait $run; [ $? -eq 130 ] && scontrol requeue "$task"; exit' USR1
# When preempted or cancelled: let it finish saving. Slurm requeues a preempted task by itself.
trap 'kill -TERM $run; wait $run; exit' TERM
wait $run
