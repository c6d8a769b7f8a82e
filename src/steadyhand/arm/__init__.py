"""A robot arm under a planner and a certified low level, built on the general parts."""
