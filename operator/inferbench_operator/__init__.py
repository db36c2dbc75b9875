"""Runs benchmarks in a cluster: observe, decide, act."""
