{{/* Short enough for the suffix -internal. */}}
{{- define "kvroute.name" -}}
{{- $name := contains "kvroute" .Release.Name | ternary .Release.Name (printf "%s-kvroute" .Release.Name) -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "kvroute.selector" -}}
app.kubernetes.io/name: kvroute
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kvroute.labels" -}}
{{ include "kvroute.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "kvroute.metadata" -}}
name: {{ include "kvroute.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kvroute.labels" . | nindent 2 }}
{{- end }}

{{- define "kvroute.engineNamespace" -}}
{{ .Values.discovery.namespace | default .Release.Namespace }}
{{- end }}

{{- define "kvroute.arguments" -}}
{{- $listen := .Values.listen -}}
{{- $discovery := .Values.discovery -}}
- {{ printf "--host=%s" $listen.host | quote }}
- --port={{ int $listen.port }}
- {{ printf "--prometheus-host=%s" $listen.host | quote }}
- --prometheus-port={{ int $listen.metricsPort }}
- --threads={{ int .Values.threads }}
- --shutdown-delay={{ int .Values.shutdown.delaySeconds }}
- --shutdown-timeout={{ int .Values.shutdown.timeoutSeconds }}
{{- if ne $discovery.type "none" }}
{{- $selector := required "set discovery.selector to the engines' labels, such as app=vllm" $discovery.selector }}
- --service-discovery=k8s
- --k8s-service-discovery-type={{ $discovery.type }}
- --k8s-namespace={{ include "kvroute.engineNamespace" . }}
- {{ printf "--k8s-label-selector=%s" $selector | quote }}
- --k8s-port={{ int $discovery.port }}
{{- end }}
{{- with .Values.sharedState.url }}
{{- if regexMatch "://[^@]*:[^@]+@" . }}
{{- fail "sharedState.url would show its password to whoever can read pods: use sharedState.password" }}
{{- end }}
- {{ printf "--shared-state=%s" . | quote }}
{{- end }}
{{- if .Values.batches.enabled }}
{{- if or .Values.autoscaling.enabled (gt (int .Values.replicas) 1) }}
{{- fail "batches need a single replica: install a second release for them, with the same sharedState" }}
{{- end }}
- --enable-batch-api
- --file-storage-path=/var/lib/kvroute/batches
- --file-storage-size={{ int .Values.batches.storageGi }}G
{{- end }}
{{- if .Values.keys.tenants.secret }}
- {{ printf "--tenants-file=/run/secrets/kvroute/%s" .Values.keys.tenants.key | quote }}
{{- end }}
{{- range .Values.adminNetworks }}
- {{ printf "--admin-allow=%s" . | quote }}
{{- end }}
{{- if .Values.settings }}
- --config=/etc/kvroute/settings.yaml
{{- end }}
{{- range .Values.extraArgs }}
{{- /* A large number would otherwise be written with an exponent. */}}
- {{ kindIs "string" . | ternary . (toJson .) | quote }}
{{- end }}
{{- end }}

{{- define "kvroute.environment" -}}
{{- $secrets := dict
  "VLLM_API_KEY" .Values.keys.engines
  "KVROUTE_CLIENT_API_KEYS" .Values.keys.clients
  "KVROUTE_ADMIN_KEY" .Values.keys.admin
  "KVROUTE_TENANT_SECRET" .Values.keys.tenantSecret
  "KVROUTE_SHARED_STATE_PASSWORD" .Values.sharedState.password -}}
{{- range $variable, $source := $secrets }}
{{- if $source.secret }}
- name: {{ $variable }}
  valueFrom:
    secretKeyRef:
      name: {{ $source.secret | quote }}
      key: {{ $source.key | quote }}
{{- end }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}
