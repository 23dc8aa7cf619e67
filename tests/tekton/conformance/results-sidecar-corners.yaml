# Only a task's own results, or a step's artifacts, bring the results sidecar.
apiVersion: v1
kind: ConfigMap
metadata: {name: feature-flags}
data: {results-from: sidecar-logs, enable-kubernetes-sidecar: 'true', enable-artifacts: 'true'}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: config-defaults}
data:
  default-container-resource-requirements: |
    prefix-sidecar-tekton: {requests: {cpu: 30m}}
    prepare: {requests: {cpu: 20m, memory: 1Gi}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  pipelineSpec:
    tasks:
    - {name: none, taskSpec: {results: [], steps: [{image: busybox, command: ['true']}]}}
    - {name: of-step, taskSpec: {steps: [{name: a, image: busybox, command: ['true'], results: [{name: r}]}]}}
    - {name: artifacts, taskSpec: {steps: [{name: a, image: busybox, command: [touch, $(step.artifacts.path)]}]}}
