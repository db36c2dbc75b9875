# One image serves the operator, the load generators and the simulator. Build it from the Dockerfile.
image:
  repository: inferbench
  tag: ""  # Default: the chart's appVersion.
  pullPolicy: IfNotPresent

# These Secrets pull the image of the operator's own pod. A benchmark's pods use spec.imagePullSecrets.
imagePullSecrets: []

# The namespaces whose benchmarks are run. Each must exist, and gets a Role. Default: all, with a ClusterRole.
watchNamespaces: []

# Where the pods of NVIDIA's dcgm-exporter and of AMD's device metrics exporter are looked for. Default: gpu-operator,
# nvidia-gpu-operator, gke-managed-system, kube-amd-gpu and openshift-amd-gpu, which need not exist. With
# watchNamespaces there is no default, as each must then exist to get a Role.
exporterNamespaces: null

rbac:
  # Adds a ClusterRole to list nodes and ResourceSlices. Without it, a result cannot say which GPU it ran on.
  readNodes: true
  # The kinds that endpoint.resource may name. The operator may get them, in the watched namespaces. The others are
  # LeaderWorkerSet, LLMInferenceService, InferenceService and DynamoGraphDeployment.
  readKinds: [Deployment]
  userRoles: true  # Adds benchmarks and suites to the cluster's built-in roles view, edit and admin.

# These NetworkPolicies limit who may connect to the operator, the load generators and the engines.
networkPolicy:
  enabled: false
  namespaces: []  # The namespaces in which benchmarks run. Default: watchNamespaces.
  scrapers: []  # The NetworkPolicy peers that may read metrics, such as Prometheus.

# This ValidatingAdmissionPolicy lets only the operator create a run's ConfigMaps. It needs Kubernetes 1.30.
admissionPolicy:
  enabled: false

crds:
  install: true  # Turn this off if you apply the folder crds/ yourself.

# These three apply to the operator's own pod.
resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []

metrics:
  # A scrape of the operator stays under this size. The results of the oldest benchmarks are left out first.
  maxScrapeMiB: 10

# These three need the Prometheus operator. Set `labels` to match its selectors; for example, kube-prometheus-stack
# selects by the label `release`.
podMonitor:  # Scrapes the load generators, in every watched namespace.
  enabled: false
  labels: {}
  interval: 5s  # Keep this under 40s, which is how long a finished load generator waits for its last scrape.
serviceMonitor:  # Scrapes the operator.
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  stuckAfter: 1h  # Set this above the time that an engine's start and the longest point take together.

dashboards:
  sidecar:  # Creates ConfigMaps for Grafana's sidecar. The label and annotation must match its settings.
    enabled: false
    namespace: ""  # Default: the release's namespace.
    label: grafana_dashboard
    labelValue: "1"
    folderAnnotation: grafana_folder
    folder: inferbench
  grafanaOperator:  # Creates GrafanaDashboard objects for the Grafana operator.
    enabled: false
    namespace: ""  # Default: the release's namespace.
    instanceSelector: {}  # A label selector for the Grafana instances. Default: all of them.
    allowCrossNamespaceImport: true
    folder: inferbench
