# One image serves the operator, the load generators and the simulator. Build it from the Dockerfile.
image:
  repository: inferbench
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent

# For the operator's own pod. A benchmark's pods take theirs from podTemplate or their ServiceAccount.
imagePullSecrets: []

# Where dcgm-exporter pods are looked for.
exporterNamespaces: [gpu-operator]

crds:
  install: true

resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
