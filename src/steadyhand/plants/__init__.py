"""What the user tells us: dynamics, ranges, period, delay and limits."""
