"""Faults on the embedded cluster, and the three promises that must outlast them."""
