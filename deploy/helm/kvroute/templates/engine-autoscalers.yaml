{{- $scaling := .Values.engineAutoscaling }}
{{- range $scaling.deployments }}
{{- $labels := printf "namespace=%q,service=%q,model=%q,role=%q" $.Release.Namespace (printf "%s-internal" (include "kvroute.name" $)) .model (.role | default "whole") }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ .name | quote }}
  namespace: {{ include "kvroute.engineNamespace" $ | quote }}
  labels:
    {{- include "kvroute.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ .name | quote }}
  minReplicaCount: {{ .minReplicas | default 1 | int }}
  maxReplicaCount: {{ int .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ int $scaling.scaleDownSeconds }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "set engineAutoscaling.prometheus to the URL of a Prometheus that scrapes kvroute" $scaling.prometheus | quote }}
        query: {{ printf "sum(kvroute_engines_needed{%s})" $labels | quote }}
        threshold: "1"
        # A router that cannot be scraped then leaves the engines as they are.
        ignoreNullValues: "false"
{{- end }}
