apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kvroute.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  strategy:
    {{- if .Values.batches.enabled }}
    type: Recreate # One process at a time may use the volume.
    {{- else }}
    rollingUpdate:
      maxUnavailable: 0
    {{- end }}
  selector:
    matchLabels:
      {{- include "kvroute.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kvroute.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "kvroute.name" . }}
      automountServiceAccountToken: {{ ne .Values.discovery.type "none" }}
      enableServiceLinks: false
      # The last five seconds are for the errors that end whatever is still open.
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.timeoutSeconds 5 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        {{- if .Values.batches.enabled }}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: kvroute
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "kvroute.arguments" . | nindent 12 }}
          {{- with include "kvroute.environment" . | trim }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ int .Values.listen.port }}
            - name: metrics
              containerPort: {{ int .Values.listen.metricsPort }}
            {{- range .Values.feedPorts }}
            - name: {{ .name | quote }}
              containerPort: {{ int .port }}
            {{- end }}
          {{- $scheme := or (hasKey .Values.settings "tls_cert") (hasKey .Values.settings "tls-cert") | ternary "HTTPS" "HTTP" }}
          # The port opens once the engines have been looked for, in ten seconds at most.
          startupProbe:
            httpGet: {path: /liveness, port: http, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /liveness, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          # Not /readiness: a router with no engines must still be reached, to count the demand.
          readinessProbe:
            httpGet: {path: /health, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            {{- if .Values.settings }}
            - name: settings
              mountPath: /etc/kvroute
              readOnly: true
            {{- end }}
            {{- if .Values.batches.enabled }}
            - name: batches
              mountPath: /var/lib/kvroute
            {{- end }}
            {{- if .Values.keys.tenants.secret }}
            - name: tenants
              mountPath: /run/secrets/kvroute
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if .Values.settings }}
        - name: settings
          configMap:
            name: {{ include "kvroute.name" . }}
        {{- end }}
        {{- if .Values.batches.enabled }}
        - name: batches
          persistentVolumeClaim:
            claimName: {{ .Values.batches.existingClaim | default (include "kvroute.name" .) | quote }}
        {{- end }}
        {{- with .Values.keys.tenants.secret }}
        - name: tenants
          secret:
            secretName: {{ . | quote }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "kvroute.selector" . | nindent 14 }}
      imagePullSecrets:
        {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      affinity:
        {{- toYaml .Values.affinity | nindent 8 }}
