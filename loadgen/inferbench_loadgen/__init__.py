"""Sends the load of one point and records what happened."""
