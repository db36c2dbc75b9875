"""A stand-in engine and dcgm-exporter, for machines with no GPU."""
