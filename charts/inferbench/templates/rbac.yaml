apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "inferbench.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "inferbench.labels" . | nindent 4 }}
rules:
  # The only benchmarks that it creates, edits or deletes are a suite's cells.
  - {apiGroups: [inferbench.dev], resources: [inferencebenchmarks], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [inferbench.dev], resources: [inferencebenchmarksuites], verbs: [get, list, watch]}
  - apiGroups: [inferbench.dev]
    resources: [inferencebenchmarks/status, inferencebenchmarksuites/status]
    verbs: [update]
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  # For why an engine failed, and how it started.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, delete]}
  # Only an Event says why a Job has no pod, or a pod no volume.
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
  # For the engine's CPU use.
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [get]}
  # For the GPU labels.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "inferbench.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
