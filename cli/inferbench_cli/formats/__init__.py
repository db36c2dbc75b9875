"""A study as data for other programs."""
