{{- define "inferbench.selector" -}}
app.kubernetes.io/name: inferbench
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "inferbench.labels" -}}
{{ include "inferbench.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "inferbench.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}
