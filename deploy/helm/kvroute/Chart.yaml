apiVersion: v2
name: kvroute
description: A KV-cache-aware router for LLM engines
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.23.0-0"
