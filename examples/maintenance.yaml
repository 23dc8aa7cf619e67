# A run outlives its node, and the scheduler. The node is cordoned while `clone` runs, so the rest of the run moves
# to the other node in its volume's zone. The scheduler then restarts, and the room stays held.
apiVersion: v1
kind: Node
metadata:
  name: a-1
  labels: {topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 8, memory: 16Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: a-2
  labels: {topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 8, memory: 16Gi}
---
apiVersion: sandbox.moorage.dev/v1
kind: TimedEvent
metadata:
  name: kernel-update
spec:
  task: clone
  after: 1s
  action: cordon
---
apiVersion: sandbox.moorage.dev/v1
kind: TimedEvent
metadata:
  name: control-plane-update
spec:
  task: generate
  action: restartScheduler
---
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: release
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
            command: [sleep, "2"]
            computeResources:
              requests: {cpu: 1, memory: 1Gi}
    - name: generate
      runAfter: [clone]
      workspaces: [{name: source}]
      taskSpec:
        workspaces: [{name: source}]
        steps:
          - name: generate
            image: busybox
            command: [sleep, "3"]
            computeResources:
              requests: {cpu: 1, memory: 2Gi}
    - name: package
      runAfter: [generate]
      workspaces: [{name: source}]
      taskSpec:
        workspaces: [{name: source}]
        steps:
          - name: package
            image: busybox
            command: [sleep, "2"]
            computeResources:
              requests: {cpu: 4, memory: 12Gi}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: release-1
spec:
  pipelineRef: {name: release}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOnce]
          resources:
            requests: {storage: 10Gi}
