"""The learners on a certified loop: its objective, its environment, and the checkpoint kept."""
