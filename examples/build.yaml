# A build whose largest task is in the middle: `link` needs 20Gi, and only one node has that much.
# The first task is small, but the node that it runs on is where the volumes attach. So Moorage starts the run on
# `large`, and holds the room for `link` when a rival pod comes that wants it. The rival gets it once `link` is over.
#
# No container runs here: a task lasts as long as its `sleep` says.
apiVersion: v1
kind: Node
metadata:
  name: small
  labels: {topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 8, memory: 16Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: large
  labels: {topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 8, memory: 32Gi}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: sandbox.moorage.dev/zonal
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: compiler-cache
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: rival
  annotations: {sandbox.moorage.dev/after-task: clone}
spec:
  containers:
    - name: analytics
      image: example.com/analytics
      resources:
        requests: {cpu: 2, memory: 20Gi}
---
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: build
spec:
  workspaces: [{name: source}, {name: cache}]
  tasks:
    - name: clone
      workspaces: [{name: source}]
      taskSpec:
        workspaces: [{name: source}]
        steps:
          - name: clone
            image: alpine/git
            command: [sleep, "2"]
            computeResources:
              requests: {cpu: 500m, memory: 1Gi}
    - name: compile
      runAfter: [clone]
      workspaces: [{name: source}, {name: cache}]
      taskSpec:
        workspaces: [{name: source}, {name: cache}]
        steps:
          - name: compile
            image: gcc
            command: [sleep, "3"]
            computeResources:
              requests: {cpu: 4, memory: 8Gi}
    - name: lint
      runAfter: [clone]
      workspaces: [{name: source}]
      taskSpec:
        workspaces: [{name: source}]
        steps:
          - name: lint
            image: gcc
            command: [sleep, "1.5"]
            computeResources:
              requests: {cpu: 1, memory: 2Gi}
    - name: link
      runAfter: [compile, lint]
      workspaces: [{name: source}, {name: cache}]
      taskSpec:
        workspaces: [{name: source}, {name: cache}]
        steps:
          - name: link
            image: gcc
            command: [sleep, "2.5"]
            computeResources:
              requests: {cpu: 4, memory: 20Gi}
    - name: test
      runAfter: [link]
      workspaces: [{name: source}]
      taskSpec:
        workspaces: [{name: source}]
        steps:
          - name: test
            image: gcc
            command: [sleep, "2"]
            computeResources:
              requests: {cpu: 2, memory: 4Gi}
    - name: publish
      runAfter: [test]
      workspaces: [{name: source}]
      taskSpec:
        workspaces: [{name: source}]
        steps:
          - name: publish
            image: quay.io/buildah/stable
            command: [sleep, "1"]
            computeResources:
              requests: {cpu: 1, memory: 1Gi}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: build-1
spec:
  pipelineRef: {name: build}
  workspaces:
    - name: source
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOnce]
          resources:
            requests: {storage: 10Gi}
    - name: cache
      persistentVolumeClaim: {claimName: compiler-cache}
