{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}-loadgen
  namespace: {{ .Release.Namespace }}
  labels: {{- include "inferbench.labelsWith" (list . .Values.podMonitor.labels) | nindent 4 }}
spec:
  namespaceSelector: {{ with .Values.watchNamespaces }}{matchNames: {{ toJson . }}}{{ else }}{any: true}{{ end }}
  selector:
    matchLabels: {inferbench.dev/role: loadgen}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval | quote }}
      honorLabels: true
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "inferbench.labels" . | nindent 4 }}
spec:
  selector: {{- include "inferbench.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8082, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "inferbench.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "inferbench.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
      scrapeTimeout: {{ .Values.serviceMonitor.interval | quote }}
      honorLabels: true  # `namespace` is the benchmark's, not the operator's
{{- end }}
