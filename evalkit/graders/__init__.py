"""Ways to mark a generated answer."""
