"""Two training recipes on transformers' Trainer. No evaluation code imports this."""
