"""The paper's experiments and their baselines."""
