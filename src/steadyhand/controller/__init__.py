"""The control law and the saved controller. NumPy only."""
