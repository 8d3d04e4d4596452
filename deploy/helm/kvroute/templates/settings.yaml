{{- if .Values.settings }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kvroute.metadata" . | nindent 2 }}
data:
  settings.yaml: |
    {{- toYaml .Values.settings | nindent 4 }}
{{- end }}
