"""The arm and its task-space controller."""
