"""The search for a chain of funnels."""
