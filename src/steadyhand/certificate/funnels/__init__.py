"""The proof of a chain of funnels. `docs/funnels.md` has its steps."""
