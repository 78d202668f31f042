{{- range $workload := .Values.workloads }}
{{- with .autoscaling }}
{{- $config := include "jev.config" (list $ $workload) | fromYaml }}
{{- $prefix := dig "topics" "prefix" "jev" $config }}
{{- /* The judge is missing: one replica holds its rate limit, so more would not shorten its backlog. */}}
{{- $topics := dict "intake" (dig "topics" "input" "otlp_spans" $config) "cases" (print $prefix ".facts") "conversations" (print $prefix ".turns") "sandbox" (print $prefix ".sandbox-requests") }}
{{- $stages := without $workload.stages "judge" }}
{{- if not $stages }}{{ fail (printf "the workload %s runs only the judge, which more replicas cannot speed up" $workload.name) }}{{ end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "jev.name" $ }}-{{ $workload.name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "jev.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ include "jev.name" $ }}-{{ $workload.name }}
  minReplicaCount: {{ .minReplicas | default 1 }}
  maxReplicaCount: {{ .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each change moves partitions, whose state must be restored.
        scaleUp: { stabilizationWindowSeconds: 60 }
        scaleDown: { stabilizationWindowSeconds: 600 }
  triggers:
    {{- range $stage := $stages }}
    {{- $metadata := dict "bootstrapServers" $config.kafka.brokers "consumerGroup" (print $prefix "." $stage) "topic" (get $topics $stage) "lagThreshold" (dig "lagThreshold" 5000 $workload.autoscaling | int | toString) }}
    - type: kafka
      name: {{ $stage }}
      metadata: {{- mergeOverwrite $metadata $.Values.keda.metadata | toYaml | nindent 8 }}
      {{- with $.Values.keda.authenticationRef }}
      authenticationRef: { name: {{ . | quote }} }
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
