{{- $stages := list }}
{{- range .Values.workloads }}{{ $stages = concat $stages .stages }}{{ end }}
{{- range list "intake" "cases" }}
{{- if not (has . $stages) }}{{ fail (printf "no workload runs the stage %s, so no run would get a verdict" .) }}{{ end }}
{{- end }}
{{- if and (dig "judge" "model" "" .Values.config) (not (has "judge" $stages)) }}
{{- fail "config.judge has a model, but no workload runs the stage judge" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "jev.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "jev.labels" . | nindent 4 }}
data:
  {{- range .Values.workloads }}
  jev.{{ .name }}.yaml: | {{- include "jev.config" (list $ .) | nindent 4 }}
  {{- end }}
  {{- range $name, $content := merge (dict) .Values.suites .Values.files }}
  {{- /* JSON text keeps every character, whatever the file's indentation and line ends. */}}
  {{ $name | quote }}: {{ kindIs "string" $content | ternary $content (toYaml $content) | toJson }}
  {{- end }}
