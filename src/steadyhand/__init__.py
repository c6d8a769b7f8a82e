"""Reinforcement learning of controllers that are proved stable."""
