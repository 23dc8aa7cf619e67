# A pipeline's defaults see the run's parameters. A Task's defaults see only its other defaults.
apiVersion: tekton.dev/v1
kind: Task
metadata: {name: mount}
spec:
  params:
  - {name: team, default: shared}
  - {name: claim, default: cache-$(params.team)}
  volumes: [{name: v, persistentVolumeClaim: {claimName: $(params.claim)}}]
  steps: [{image: busybox, command: ['true']}]
---
apiVersion: tekton.dev/v1
kind: Pipeline
metadata: {name: nightly}
spec:
  params:
  - {name: full, default: $(params.short)-$(context.pipeline.name)}
  - {name: short, default: c-$(params.team)}
  - {name: team}
  - {name: debug, default: false}
  - {name: level, default: 2}
  tasks:
  - {name: from-pipeline, taskRef: {name: mount}, params: [{name: claim, value: $(params.full)}]}
  - {name: from-task, taskRef: {name: mount}, params: [{name: team, value: $(params.team)}]}
  - {name: scalars, taskRef: {name: mount}, params: [{name: claim, value: $(params.debug)-$(params.level)}]}
  - {name: retries, retries: 2, taskRef: {name: mount}, params: [{name: claim, value: r$(context.pipelineTask.retries)}]}
  - {name: task-context, taskRef: {name: mount}, params: [{name: claim, value: $(context.task.name)-$(context.taskRun.name)}]}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  pipelineRef: {name: nightly}
  params: [{name: team, value: web}]
