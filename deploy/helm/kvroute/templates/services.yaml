apiVersion: v1
kind: Service
metadata:
  {{- include "kvroute.metadata" . | nindent 2 }}
  annotations:
    {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "kvroute.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ int .Values.service.port }}
      targetPort: http
---
# Ports that ask for no key, kept apart so that a load balancer never exposes them.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "kvroute.name" . }}-internal
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kvroute.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "kvroute.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int .Values.listen.metricsPort }}
      targetPort: metrics
    {{- range .Values.feedPorts }}
    - name: {{ .name | quote }}
      port: {{ int .port }}
    {{- end }}
