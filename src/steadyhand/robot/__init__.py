"""The documented import path of `ArmBatch`."""
