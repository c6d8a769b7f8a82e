"""The documented import path of `arm_task`."""
