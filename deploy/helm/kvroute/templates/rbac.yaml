apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kvroute.metadata" . | nindent 2 }}
{{- if ne .Values.discovery.type "none" }}
{{- $byService := eq .Values.discovery.type "service-name" }}
{{- /* Releases in several namespaces may follow the same engines. */}}
{{- $name := printf "%s-%s" .Release.Namespace (include "kvroute.name" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "kvroute.engineNamespace" . | quote }}
  labels:
    {{- include "kvroute.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: {{ $byService | ternary "[services, endpoints]" "[pods]" }}
    verbs: [list, watch]
  {{- if .Values.discovery.labelSleepers }}
  - apiGroups: [""]
    resources: {{ $byService | ternary "[services]" "[pods]" }}
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ include "kvroute.engineNamespace" . | quote }}
  labels:
    {{- include "kvroute.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "kvroute.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
