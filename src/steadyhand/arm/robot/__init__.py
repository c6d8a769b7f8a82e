"""A torque-driven arm in MuJoCo, under the task-space law."""
