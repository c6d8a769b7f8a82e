"""The plant that an arm's low level is proved on, and the proofs that ship."""
