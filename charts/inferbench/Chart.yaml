apiVersion: v2
name: inferbench
description: A Kubernetes operator that benchmarks LLM inference.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
