# The cluster's default binding fills a required workspace that a task is not given, and no optional one.
apiVersion: v1
kind: ConfigMap
metadata: {name: config-defaults}
data:
  default-task-run-workspace-binding: |
    persistentVolumeClaim: {claimName: scratch}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  workspaces: [{name: src, emptyDir: {}}]
  pipelineSpec:
    workspaces: [{name: src}]
    tasks:
    - {name: required, taskSpec: {workspaces: [{name: tmp}], steps: [{image: busybox, command: ['true']}]}}
    - {name: optional, taskSpec: {workspaces: [{name: tmp, optional: true}], steps: [{image: busybox, command: ['true']}]}}
    - {name: given, workspaces: [{name: tmp, workspace: src}], taskSpec: {workspaces: [{name: tmp}], steps: [{image: busybox, command: ['true']}]}}
