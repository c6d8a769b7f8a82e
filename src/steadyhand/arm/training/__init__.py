"""Training, evaluating and showing two-level controllers for an arm."""
