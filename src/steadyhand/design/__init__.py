"""The search for a transform, a PI, a slope box and a metric."""
