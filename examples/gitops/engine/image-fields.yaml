# Tells Kustomize where a benchmark has its image.
images:
  - {kind: InferenceBenchmark, path: spec/engine/image}
