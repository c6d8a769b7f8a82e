"""From a logged test to a plant with its uncertainty, and to where a known plant really lies."""
