# Containers that get one entry of Tekton's defaults share it, so a step's share of a LimitRange reaches sidecars.
apiVersion: v1
kind: ConfigMap
metadata: {name: config-defaults}
data:
  default-container-resource-requirements: |
    default: {requests: {cpu: 100m}}
---
apiVersion: v1
kind: LimitRange
metadata: {name: team}
spec: {limits: [{type: Container, defaultRequest: {cpu: 1, memory: 900Mi}}]}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  pipelineSpec:
    tasks:
    - {name: first, taskSpec: {steps: [{image: busybox, command: ['true']}, {image: busybox, command: ['true']}, {image: busybox, command: ['true']}], sidecars: [{name: helper, image: busybox, command: ['true']}]}}
    - {name: second, runAfter: [first], taskSpec: {steps: [{image: busybox, command: ['true']}, {image: busybox, command: ['true']}], sidecars: [{name: helper, image: busybox, command: ['true']}]}}
