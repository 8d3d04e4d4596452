# Puts kvroute into production-stack's own chart. Give this file after your own values:
#
#   helm upgrade vllm vllm/vllm-stack -f your-values.yaml -f production-stack-values.yaml
#
# This file changes only the image. It holds no list, because Helm would replace yours with it.
routerSpec:
  # An image built from this repository's Dockerfile, and pushed where your cluster can pull it.
  repository: kvroute
  tag: "0.1.0"
  imagePullPolicy: IfNotPresent

# These flags may be worth adding to routerSpec.extraArgs in your own values.
#
# That chart gives a pod 30 seconds to stop. This ends the streams that are still open with an
# error event, before the pod is killed:
#   - --shutdown-timeout=22
# That chart's schema refuses this as a routingLogic, but a later flag wins:
#   - --routing-logic=least_delay
# To call /sleep and /wake_up from other pods, name their network:
#   - --admin-allow=10.244.0.0/16
