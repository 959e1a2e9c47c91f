#!/bin/bash
# Runs one dasksub command on a Dask cluster made of this job's tasks. Submit it from a folder that
# all nodes share, with dasksub[jobqueue] on the PATH:
#
#     sbatch --ntasks=33 job.sbatch lrr samples.zarr --out clusters.zarr
#
# One task is the scheduler and the others are workers. The command runs beside the scheduler.
# Set DASKSUB_INTERFACE to name the network to use, such as ib0.
#SBATCH --job-name=dasksub
#SBATCH --ntasks=5
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
# A job that is pre-empted runs again, and continues from its checkpoint.
#SBATCH --requeue
#SBATCH --open-mode=append
# The loss of a worker's node does not end the job.
#SBATCH --no-kill
set -euo pipefail
: "${1:?give a dasksub command, as in: sbatch job.sbatch lrr samples.zarr --out clusters.zarr}"
: "${SLURM_MEM_PER_CPU:?ask for memory with --mem-per-cpu}"
if ((SLURM_NTASKS < 2)); then
    echo "ask for at least 2 tasks: a scheduler and a worker" >&2
    exit 2
fi

private=$PWD/.dasksub-job-$SLURM_JOB_ID
rm -rf "$private"
mkdir -m 700 "$private"
trap 'rm -rf "$private"' EXIT

# Whoever reaches a scheduler can run code as you, so every connection needs this job's own key.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 \
    -subj /CN=dasksub -addext keyUsage=digitalSignature,keyCertSign \
    -keyout "$private/key.pem" -out "$private/cert.pem" 2>"$private/openssl.log" ||
    { cat "$private/openssl.log" >&2 && exit 1; }
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$private/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private/key.pem"
done
export DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES=10
export DASK_LOGGING__DISTRIBUTED=warning
export SCHEDULER_FILE=$private/scheduler.json

cat >"$private/cluster.py" <<'PYTHON'
import os

from dask_jobqueue.slurm import SLURMRunner

cpus = int(os.environ["SLURM_CPUS_PER_TASK"])
memory = cpus * int(os.environ["SLURM_MEM_PER_CPU"]) << 20
network = {
    "protocol": "tls",
    "interface": os.environ.get("DASKSUB_INTERFACE"),
    "dashboard_address": "127.0.0.1:0",
}
SLURMRunner(
    client=False,
    # The runner treats the name as a template.
    scheduler_file=os.environ["SCHEDULER_FILE"].replace("{", "{{").replace("}", "}}"),
    scheduler_options={**network, "port": 0},
    worker_options={**network, "nthreads": cpus, "memory_limit": memory},
)
PYTHON
# The variable is what a Dask nanny would set, so that the workers give freed memory back.
MALLOC_TRIM_THRESHOLD_=65536 \
    srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --no-kill --wait=0 \
    python "$private/cluster.py" &

# Slurm sends SIGTERM to the command too. This shell waits while that saves its checkpoint.
trap : TERM
status=0
dasksub "$@" --scheduler-file "$SCHEDULER_FILE" --min-workers $((SLURM_NTASKS - 1)) --wait 10m ||
    status=$?
if ((status == 0)); then
    timeout 60 python -c 'import distributed, os
distributed.Client(scheduler_file=os.environ["SCHEDULER_FILE"]).shutdown()' && wait || true
fi
exit "$status"
