"""A whole run: its record, its files, promotion and tracking."""
