apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "inferbench.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}  # there is no leader election, and a pause costs a run nothing
  selector:
    matchLabels: {{- include "inferbench.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "inferbench.labels" . | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8082"}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: operator
          image: {{ include "inferbench.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [python, -m, inferbench_operator]
          args:
            - --image={{ include "inferbench.image" . }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --health-url=http://0.0.0.0:8081/healthz
            - --health-host=$(POD_IP)  # which may be IPv6
            - --metrics-port=8082
            {{- with (.Values.metrics).maxScrapeMiB }}  {{- /* `helm upgrade --reuse-values` may lack it */}}
            - --max-scrape-mib={{ int . }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- range include "inferbench.exporterNamespaces" . | fromJsonArray }}
            - --exporter-namespace={{ . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8082}
          env:
            - {name: USER, value: inferbench}  # Kopf looks up a user name, which an arbitrary UID lacks
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          startupProbe:
            httpGet: {path: /healthz, port: 8081}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
            periodSeconds: 30
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
