# Puts kvroute into production-stack's own chart. Give this file after your own values:
#
#   helm upgrade vllm vllm/vllm-stack -f your-values.yaml -f production-stack-values.yaml
routerSpec:
  # An image built from this repository's Dockerfile, and pushed where your cluster can pull it.
  repository: kvroute
  tag: "0.1.0"
  imagePullPolicy: IfNotPresent

  # Helm replaces lists, so add any extraArgs of your own here.
  extraArgs:
    # That chart leaves a pod the default 30 seconds in which to stop.
    - --shutdown-delay=5
    - --shutdown-timeout=22
    # That chart's schema refuses this as a routingLogic, but a later flag wins:
    # - --routing-logic=least_delay
    # To call /sleep and /wake_up from other pods, name their network:
    # - --admin-allow=10.244.0.0/16
