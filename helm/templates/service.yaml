apiVersion: v1
kind: Service
metadata:
  name: {{ include "jev.name" . }}-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "jev.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  # A pod that is restoring is the one to watch.
  publishNotReadyAddresses: true
  selector: {{- include "jev.selector" . | nindent 4 }}
  ports:
    - { name: metrics, port: 9464, targetPort: metrics }
{{- if .Values.api.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "jev.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "jev.labels" . | nindent 4 }}
    app.kubernetes.io/component: api
spec:
  type: {{ .Values.api.serviceType }}
  selector: {{- include "jev.selector" . | nindent 4 }}
    jev-api: "true"
  ports:
    - { name: otlp-http, port: {{ .Values.api.port }}, targetPort: otlp-http, appProtocol: http }
{{- end }}
