"""The `inferbench` command."""

DISTRIBUTION = "inference-benchmark-operator"
