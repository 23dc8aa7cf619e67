# A cluster with no nodes. `clone` would fit the small pool, but `train` needs a large node, so the autoscaler is
# asked for a large one from the start. Change the flavour to karpenter to see how that one answers.
apiVersion: sandbox.moorage.dev/v1
kind: Autoscaler
metadata:
  name: cloud
spec:
  flavour: cluster-autoscaler
  bootTime: 3s
  pools:
    - name: small
      max: 5
      allocatable: {cpu: 4, memory: 16Gi}
    - name: large
      max: 2
      allocatable: {cpu: 16, memory: 64Gi}
---
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: model
spec:
  workspaces: [{name: source}]
  tasks:
    - name: clone
      workspaces: [{name: source}]
      taskSpec:
        workspaces: [{name: source}]
        steps:
          - name: clone
            image: busybox
            command: [sleep, "1"]
            computeResources:
              requests: {cpu: 1, memory: 1Gi}
    - name: train
      runAfter: [clone]
      workspaces: [{name: source}]
      taskSpec:
        workspaces: [{name: source}]
        steps:
          - name: train
            image: busybox
            command: [sleep, "3"]
            computeResources:
              requests: {cpu: 8, memory: 48Gi}
    - name: upload
      runAfter: [train]
      workspaces: [{name: source}]
      taskSpec:
        workspaces: [{name: source}]
        steps:
          - name: upload
            image: busybox
            command: [sleep, "1"]
            computeResources:
              requests: {cpu: 1, memory: 1Gi}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: model-1
spec:
  pipelineRef: {name: model}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOnce]
          resources:
            requests: {storage: 10Gi}
