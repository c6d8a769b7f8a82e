"""Gymnasium: the wrapper that certifies any agent's loop, and our own environments."""
