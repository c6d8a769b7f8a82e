"""Given a plant, the search for its controller."""
