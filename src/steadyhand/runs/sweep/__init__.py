"""Many runs: seeds, methods and settings, here or on a Ray cluster, compared in one report."""
