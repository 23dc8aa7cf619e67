# Three runs share one ReadWriteOnce cache, which attaches to one node at a time. They all go to that node, and run
# side by side as far as its room allows.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 8, memory: 32Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 8, memory: 32Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: maven-cache
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: maven
spec:
  workspaces: [{name: source}, {name: cache}]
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
    - name: verify
      runAfter: [clone]
      workspaces: [{name: source}, {name: cache}]
      taskSpec:
        workspaces: [{name: source}, {name: cache}]
        steps:
          - name: verify
            image: busybox
            command: [sleep, "3"]
            computeResources:
              requests: {cpu: 2, memory: 12Gi}
    - name: report
      runAfter: [verify]
      workspaces: [{name: source}]
      taskSpec:
        workspaces: [{name: source}]
        steps:
          - name: report
            image: busybox
            command: [sleep, "1"]
            computeResources:
              requests: {cpu: 1, memory: 1Gi}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: pr-101
spec:
  pipelineRef: {name: maven}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOnce]
          resources:
            requests: {storage: 10Gi}
    - name: cache
      persistentVolumeClaim: {claimName: maven-cache}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: pr-102
spec:
  pipelineRef: {name: maven}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOnce]
          resources:
            requests: {storage: 10Gi}
    - name: cache
      persistentVolumeClaim: {claimName: maven-cache}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: pr-103
spec:
  pipelineRef: {name: maven}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOnce]
          resources:
            requests: {storage: 10Gi}
    - name: cache
      persistentVolumeClaim: {claimName: maven-cache}
