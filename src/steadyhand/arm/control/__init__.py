"""The arm's running controller. NumPy only."""
