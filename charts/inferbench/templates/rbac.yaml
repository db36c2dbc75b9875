{{- define "inferbench.operatorRules" -}}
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
{{- end }}

{{- /* Gives the operator rules. Takes the root context, a name, a namespace or "" for the cluster, and the rules. */}}
{{- define "inferbench.grant" }}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $namespace := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" $name "labels" (include "inferbench.labels" $root | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- index . 3 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $root.Release.Name }}, namespace: {{ $root.Release.Namespace }}}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "inferbench.labels" . | nindent 4 }}

{{- $name := include "inferbench.uniqueName" . }}
{{- range .Values.watchNamespaces | default (list "") | uniq }}
{{- include "inferbench.grant" (list $ $name . (include "inferbench.operatorRules" $)) }}
{{- end }}

{{- if .Values.watchNamespaces }}
{{- $rule := `- {apiGroups: [""], resources: [pods], verbs: [list]}` }}
{{- range include "inferbench.exporterNamespaces" . | fromJsonArray }}
{{- include "inferbench.grant" (list $ (print $name "-exporters") . $rule) }}
{{- end }}
{{- end }}

{{- if .Values.rbac.readNodes }}
{{- $rule := `- {apiGroups: [""], resources: [nodes], verbs: [list]}` }}
{{- include "inferbench.grant" (list . (print $name "-nodes") "" $rule) }}
{{- end }}
