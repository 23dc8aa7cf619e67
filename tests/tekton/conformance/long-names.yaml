# A TaskRun's name has a digest in it once it would be too long.
apiVersion: tekton.dev/v1
kind: Task
metadata: {name: work}
spec:
  params: [{name: item, default: ''}]
  volumes: [{name: v, persistentVolumeClaim: {claimName: $(context.taskRun.name)}}]
  steps: [{image: busybox, command: ['true']}]
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: a-run-with-a-rather-long-name-that-leaves-little-room}
spec:
  pipelineSpec:
    tasks:
    - {name: short, taskRef: {name: work}}
    - {name: somewhat-longer, taskRef: {name: work}}
    - {name: a-name-that-is-longer-than-thirty-one, taskRef: {name: work}}
    - {name: single, taskRef: {name: work}, matrix: {params: [{name: item, value: [one]}]}}
