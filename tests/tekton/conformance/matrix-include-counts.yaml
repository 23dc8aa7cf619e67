# Tekton counts an include once for each of its values that the matrix lacks, until it meets one that it has.
apiVersion: tekton.dev/v1
kind: Task
metadata: {name: work}
spec:
  params: [{name: os, default: any}, {name: go, default: any}, {name: flag, default: ''}]
  steps: [{image: busybox, command: ['true']}]
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  pipelineSpec:
    tasks:
    - name: both-new
      taskRef: {name: work}
      matrix:
        params: [{name: os, value: [linux, mac]}, {name: go, value: [old]}]
        include: [{name: x, params: [{name: os, value: bsd}, {name: go, value: tip}]}]
    - name: new-then-known
      taskRef: {name: work}
      matrix:
        params: [{name: os, value: [linux, mac]}, {name: go, value: [old]}]
        include: [{name: x, params: [{name: os, value: bsd}, {name: go, value: old}]}]
    - name: known-then-new
      taskRef: {name: work}
      matrix:
        params: [{name: os, value: [linux, mac]}, {name: go, value: [old]}]
        include: [{name: x, params: [{name: go, value: old}, {name: os, value: bsd}]}]
    - name: repeated-values
      taskRef: {name: work}
      matrix: {params: [{name: os, value: [linux, linux, linux]}]}
    - name: a-task-whose-name-is-so-long-that-its-task-runs-get-a-digest
      taskRef: {name: work}
      matrix: {params: [{name: os, value: [linux, mac]}]}
    - {name: no-matrix, taskRef: {name: work}, matrix: {}}
