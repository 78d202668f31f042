{{/* Short enough to leave room for a workload's name. */}}
{{- define "jev.name" -}}
{{- ternary .Release.Name (printf "%s-jev" .Release.Name) (contains "jev" .Release.Name) | trunc 47 | trimSuffix "-" -}}
{{- end }}

{{- define "jev.selector" -}}
app.kubernetes.io/name: jev
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "jev.labels" -}}
{{ include "jev.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "jev.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (ternary (include "jev.name" .) "default" .Values.serviceAccount.create) -}}
{{- end }}

{{/* The helpers below take (list $ workload). */}}

{{- define "jev.servesApi" -}}
{{- if and (first .).Values.api.enabled (dig "api" true (last .)) }}true{{ end -}}
{{- end }}

{{- define "jev.config" -}}
{{- $values := (first .).Values -}}
{{- $config := mergeOverwrite (deepCopy $values.config) (deepCopy ((last .).config | default dict)) -}}
{{- if $config.http }}{{ fail "config.http is the chart's to set: use api.enabled and api.tokenSecret" }}{{ end -}}
{{- $config = mergeOverwrite $config (dict "state_dir" "/var/lib/jev/state" "metrics" (dict "listen" "0.0.0.0:9464")) -}}
{{- if include "jev.servesApi" . -}}
{{- $_ := set $config "http" (dict "listen" "0.0.0.0:4318" "token_env" "JEV_API_TOKEN") -}}
{{- end -}}
{{- if and $values.suites (not (hasKey $config "suites")) -}}
{{- $_ := set $config "suites" (keys $values.suites | sortAlpha) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}
