"""Pure updates: they know nothing of files, printing or certificates."""
