{{- if .Values.podDisruptionBudget.enabled }}
{{- range .Values.workloads }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "jev.name" $ }}-{{ .name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "jev.labels" $ | nindent 4 }}
spec:
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "jev.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ .name | quote }}
{{- end }}
{{- end }}
