# A pipeline that requests nothing, as most do. Its build uses 6Gi, so a node has room for two.
# One run goes first, and then six come at once. Under the assistant, the builds that do not fit are evicted.
# Moorage has learned the build's size from the first run, and lets them take turns.
#
#   moorage try examples/no-requests.yaml --compare
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 8, memory: 16Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 8, memory: 16Gi}
---
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: app
spec:
  workspaces: [{name: source}]
  # The annotations say what a simulated task uses. Moorage does not read them: it asks the metrics API.
  tasks:
    - name: clone
      workspaces: [{name: source}]
      taskSpec:
        metadata:
          annotations: {sandbox.moorage.dev/memory: 100Mi}
        workspaces: [{name: source}]
        steps:
          - name: clone
            image: busybox
            command: [sleep, "1"]
    - name: build
      runAfter: [clone]
      workspaces: [{name: source}]
      taskSpec:
        metadata:
          annotations: {sandbox.moorage.dev/memory: 6Gi}
        workspaces: [{name: source}]
        steps:
          - name: build
            image: busybox
            command: [sleep, "6"]
    - name: push
      runAfter: [build]
      workspaces: [{name: source}]
      taskSpec:
        metadata:
          annotations: {sandbox.moorage.dev/memory: 100Mi}
        workspaces: [{name: source}]
        steps:
          - name: push
            image: busybox
            command: [sleep, "1"]
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: first
spec:
  pipelineRef: {name: app}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: app-1
  annotations: {sandbox.moorage.dev/after-run: first}
spec:
  pipelineRef: {name: app}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: app-2
  annotations: {sandbox.moorage.dev/after-run: first}
spec:
  pipelineRef: {name: app}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: app-3
  annotations: {sandbox.moorage.dev/after-run: first}
spec:
  pipelineRef: {name: app}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: app-4
  annotations: {sandbox.moorage.dev/after-run: first}
spec:
  pipelineRef: {name: app}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: app-5
  annotations: {sandbox.moorage.dev/after-run: first}
spec:
  pipelineRef: {name: app}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: app-6
  annotations: {sandbox.moorage.dev/after-run: first}
spec:
  pipelineRef: {name: app}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
