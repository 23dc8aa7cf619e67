apiVersion: v1
kind: Node
metadata:
  name: small
  labels:
    kubernetes.io/arch: amd64
status:
  allocatable:
    cpu: "8"
    memory: 16Gi
---
apiVersion: v1
kind: Node
metadata:
  name: large
  labels:
    kubernetes.io/arch: amd64
status:
  allocatable:
    cpu: "8"
    memory: 32Gi
---
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: work
spec:
  description: Fetches, or tests. Café ☕
  workspaces:
    - name: src
  steps:
    - name: work
      image: busybox
      script: |
        echo "working"
      computeResources:
        requests:
          cpu: 500m
          memory: 1Gi
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: build
spec:
  pipelineSpec:
    workspaces:
      - name: src
    tasks:
      - name: clone
        taskRef:
          name: work
        workspaces:
          - name: src
      - name: link
        runAfter:
          - clone
        taskRef:
          name: work
        workspaces:
          - name: src
      - name: test
        runAfter:
          - clone
        taskRef:
          name: work
        workspaces:
          - name: src
  taskRunSpecs:
    - pipelineTaskName: link
      computeResources:
        requests:
          cpu: "2"
          memory: 20Gi
  workspaces:
    - name: src
      volumeClaimTemplate:
        spec:
          accessModes:
            - ReadWriteOnce
          resources:
            requests:
              storage: 1Gi
