# An entry of Tekton's defaults with empty requests is shared too, so init containers get a step's minimum.
apiVersion: v1
kind: ConfigMap
metadata: {name: config-defaults}
data:
  default-container-resource-requirements: |
    default: {requests: {}, limits: {memory: 1Gi}}
---
apiVersion: v1
kind: LimitRange
metadata: {name: team}
spec: {limits: [{type: Container, min: {memory: 50Mi}}]}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  pipelineSpec:
    tasks: [{name: build, taskSpec: {steps: [{image: busybox, command: ['true']}]}}]
