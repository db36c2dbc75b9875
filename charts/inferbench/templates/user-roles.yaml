{{- if .Values.rbac.userRoles }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-view
  labels: {{- include "inferbench.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [inferbench.dev]
    resources: [inferencebenchmarks, inferencebenchmarksuites]
    verbs: [get, list, watch]
---
# Not the status: it holds the verdict, and the record of what belongs to a run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-edit
  labels: {{- include "inferbench.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [inferbench.dev]
    resources: [inferencebenchmarks, inferencebenchmarksuites]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
