# An empty selector for one task is the same as none, and volumes are merged by name.
apiVersion: v1
kind: ConfigMap
metadata: {name: config-defaults}
data:
  default-pod-template: |
    nodeSelector: {pool: shared}
    volumes: [{name: tools, persistentVolumeClaim: {claimName: tools}}]
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  pipelineSpec:
    tasks:
    - {name: plain, taskSpec: {steps: [{image: busybox, command: ['true']}]}}
    - {name: emptied, taskSpec: {steps: [{image: busybox, command: ['true']}]}}
    - {name: shadowed, taskSpec: {steps: [{image: busybox, command: ['true']}]}}
  taskRunTemplate:
    podTemplate:
      nodeSelector: {pool: builds}
      volumes: [{name: cache, persistentVolumeClaim: {claimName: cache}}]
  taskRunSpecs:
  - {pipelineTaskName: emptied, podTemplate: {nodeSelector: {}}}
  - {pipelineTaskName: shadowed, podTemplate: {volumes: [{name: tools, emptyDir: {}}]}}
