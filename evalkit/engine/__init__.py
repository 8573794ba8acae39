"""Token sequences in, numbers out. With `train`, the only code that needs torch."""
