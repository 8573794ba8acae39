"""Runs and tracks, for the terminal, Markdown and HTML. Users' text stays text in each."""
