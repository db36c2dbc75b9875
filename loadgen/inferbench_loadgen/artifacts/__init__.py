"""Results folders, on a disk or on S3: what `inferbench run -o` and `spec.artifacts` write."""
