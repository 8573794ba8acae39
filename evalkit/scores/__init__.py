"""Per-item results first, and scores as their means."""
