"""Token sequences in, numbers out."""
