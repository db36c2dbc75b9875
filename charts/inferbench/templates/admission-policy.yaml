{{- if .Values.admissionPolicy.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "inferbench.uniqueName" . }}
  labels: {{- include "inferbench.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}
  validations:
    # The data is immutable, so an update matters only if it brings the label.
    - expression: >-
        request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
        || oldObject != null && has(oldObject.metadata.labels) && "inferbench.dev/run" in oldObject.metadata.labels
      message: only inferbench's operator may give a ConfigMap the label inferbench.dev/run
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "inferbench.uniqueName" . }}
  labels: {{- include "inferbench.labels" . | nindent 4 }}
spec:
  policyName: {{ include "inferbench.uniqueName" . }}
  validationActions: [Deny]
  matchResources:
    objectSelector:
      matchExpressions: [{key: inferbench.dev/run, operator: Exists}]
    {{- with .Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]
    {{- end }}
{{- end }}
