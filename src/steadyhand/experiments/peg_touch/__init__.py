"""The paper's first example."""
