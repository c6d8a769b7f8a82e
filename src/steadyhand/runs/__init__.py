"""Run folders, training, evaluation, reports and sweeps."""
