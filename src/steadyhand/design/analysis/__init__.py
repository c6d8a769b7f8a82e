"""Given a controller, the search for its proof."""
