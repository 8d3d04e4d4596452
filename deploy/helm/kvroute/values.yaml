image:
  # Built from this repository's Dockerfile, and pushed where your cluster can pull it.
  repository: kvroute
  tag: "" # The chart's appVersion, if empty.
  pullPolicy: IfNotPresent
  pullSecrets: []

# Give more than one replica a sharedState.
replicas: 1

discovery:
  # pod-ip, service-name, or none if `settings` or `extraArgs` name the engines.
  type: pod-ip
  # Required, in kubectl's syntax: app=vllm, or "app in (prefill,decode)".
  selector: ""
  namespace: "" # The release's, if empty.
  port: 8000
  # Keep the label sleeping=true on engines that sleep. This grants the right to patch them.
  labelSleepers: false

# Keys of kvroute's configuration file, such as routing_logic. Most change without a restart.
settings: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Each key comes from a Secret that you make, in the release's namespace.
keys:
  engines: {secret: "", key: api-key}
  clients: {secret: "", key: client-keys} # Separated by commas.
  admin: {secret: "", key: admin-key}
  tenants: {secret: "", key: tenants.yaml} # The whole tenants file. Changes need no restart.
  tenantSecret: {secret: "", key: tenant-secret} # It encrypts the ids of tenants' stored objects.

# Networks that may use the routes which change state, such as /sleep, without the admin key.
# With neither this nor that key, only `kubectl port-forward` reaches those routes.
adminNetworks: []

sharedState:
  url: "" # redis://HOST:PORT, of a Valkey or Redis server that you run.
  password: {secret: "", key: password}

# The Files and Batches APIs. They need one replica, which is stopped before its successor starts.
batches:
  enabled: false
  storageGi: 10 # For files and jobs. The volume gets a tenth more, and outlives the release.
  storageClass: "" # The cluster's default, if empty.
  existingClaim: "" # A PersistentVolumeClaim to use in place of a new one.

shutdown:
  delaySeconds: 5 # For the Service to stop sending new requests.
  timeoutSeconds: 300 # For open requests to finish.

listen:
  host: 0.0.0.0 # "::" in an IPv6 cluster.
  port: 8000
  metricsPort: 29000

service:
  type: ClusterIP
  port: 80
  annotations: {}

# Ports that `settings` open for engines, such as LMCache's: [{name: lmcache, port: 9000}].
# They have no authentication, so they get a Service of their own inside the cluster.
feedPorts: []

# 0 is one for each CPU that the container may use, which without a limit is all of the node's.
threads: 2

resources:
  requests:
    cpu: 500m
    memory: 256Mi

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  cpuPercent: 70 # Of the request.

# Scales the engines by kvroute_engines_needed. Needs KEDA, and serviceMonitor.enabled.
engineAutoscaling:
  prometheus: "" # Such as http://prometheus-operated.monitoring:9090.
  scaleDownSeconds: 120 # For how long fewer engines must have been enough.
  # [{name: vllm-llama, model: llama, minReplicas: 1, maxReplicas: 16}]. In a split fleet, list
  # each Deployment with its role: prefill or decode.
  deployments: []

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
