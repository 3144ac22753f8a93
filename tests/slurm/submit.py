"""Submits a job through submitit, sends it the signal of a preemption, and prints its result."""

import os
import pathlib
import subprocess
import sys
import time

import submitit


class Training(submitit.helpers.Checkpointable):
    step = 0

    def __call__(self):
        if self.step == 0:
            self.step = 1
            pathlib.Path(f"ready-{os.environ['SLURM_JOB_ID']}").touch()
            time.sleep(600)
        place = "in a container" if "PYXIS_IMAGE_DIGEST" in os.environ else "on the host"
        return f"restart {os.environ['SLURM_RESTART_COUNT']} went on from step {self.step} {place}"


executor = submitit.SlurmExecutor("logs", python="python3")
container = ["--container-image=registry.example/team/submitit", "--container-mount-cwd"]
executor.update_parameters(time=60, srun_args=container + sys.argv[1:])
job = executor.submit(Training())
while not os.path.exists(f"ready-{job.job_id}"):
    time.sleep(0.1)
subprocess.check_call(["scancel", "--signal=USR2", job.job_id])
while not job.paths.result_pickle.exists():
    # Slurm holds a requeued job back for two minutes.
    subprocess.run(["scontrol", "update", f"job={job.job_id}", "StartTime=now"], capture_output=True)
    time.sleep(1)
print(job.result())
