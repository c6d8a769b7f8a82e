"""The peer libraries, each in an environment of its own, and the scripts that drive them."""
