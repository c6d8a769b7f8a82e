"""Low-level steps of training for each second of CPU, for the arm's experiments.

python benchmarks/experiment_speed.py

Start-up, compilation, the buffers' warm-up and validation are left out.
"""

import time

from steadyhand.runs.arm.job import ArmJob
from steadyhand.runs.arm.methods import METHODS
from steadyhand.runs.compilation import remember_compilations
from steadyhand.runs.reproduce.experiments import EXPERIMENTS
from steadyhand.tasks.arm.task import arm_task

WARM, TIMED = 14_000, 8_000

if __name__ == "__main__":
    remember_compilations()
    for name in ("peg-maze", "peg-push"):
        task = arm_task(name)
        for method in EXPERIMENTS[name].methods:
            job, marks = ArmJob(task, METHODS[method.label], 0, WARM + TIMED, False, 1), []
            for until in (WARM, WARM + TIMED):
                while job.steps < until:
                    job.iterate()
                marks.append((job.steps, time.process_time()))
            (first, began), (last, ended) = marks
            print(name, method.label, f"{(last - first) / (ended - began):,.0f}", flush=True)
