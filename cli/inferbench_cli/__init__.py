"""The `inferbench` command."""
