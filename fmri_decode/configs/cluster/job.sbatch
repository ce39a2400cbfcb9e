#!/bin/bash
# Runs a decode-cli command on every GPU of the job, and is requeued for as long as it makes progress:
#
#   sbatch --nodes 2 job.sbatch fit --config synmind --data.store nsd.h5 --trainer.default_root_dir RUN
#
# Submit it with your Python environment active. Options to sbatch override those below.
#SBATCH --job-name=fmri-decode
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Ten minutes for a validation that is under way, and for the checkpoint.
#SBATCH --signal=B:USR1@600

export OMP_NUM_THREADS="${OMP_NUM_THREADS:-${SLURM_CPUS_PER_TASK:-1}}"
export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"

# The command touches this file whenever it has saved some work.
scratch=$(mktemp -d)
export FMRI_DECODE_SAVED_WORK="$scratch/saved"

warned=0
stop() {
    warned=1
    scancel --signal=USR1 "$SLURM_JOB_ID"
    # A step that cannot stop in time is killed a minute before the limit, so that the job is still requeued.
    { sleep 540; scancel --signal=KILL "$SLURM_JOB_ID.0"; } &
}
trap stop USR1

srun --kill-on-bad-exit=1 decode-cli "$@" &
step=$!
# A trap ends `wait` early.
while wait "$step"; status=$?; kill -0 "$step" 2>/dev/null; do :; done

# 138 is the status of a command that SIGUSR1 stopped.
if ((status == 138 || (warned && status != 0))); then
    if [[ -e $FMRI_DECODE_SAVED_WORK ]]; then
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "This job saved no work, so it is not requeued. Find out what held it up, or give it more --time." >&2
    fi
fi
rm -r "$scratch"
exit "$status"
