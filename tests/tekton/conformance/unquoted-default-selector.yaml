# In Tekton's settings, unlike in a run, a boolean or a number may stand for a string.
apiVersion: v1
kind: ConfigMap
metadata: {name: config-defaults}
data:
  default-pod-template: |
    nodeSelector: {ssd: true, spot: n, generation: 7, since: 2024-01-01}
    tolerations: [{key: ci, value: yes}]
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  pipelineSpec:
    tasks: [{name: build, taskSpec: {steps: [{image: busybox, command: ['true']}]}}]
