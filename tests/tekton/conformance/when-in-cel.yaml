# CEL is evaluated after parameters and context are filled in.
apiVersion: v1
kind: ConfigMap
metadata: {name: feature-flags}
data: {enable-cel-in-whenexpression: 'true'}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  params: [{name: branch, value: release/1.4}, {name: count, value: 3}]
  pipelineSpec:
    params: [{name: branch}, {name: count}]
    tasks:
    - {name: release, when: [{cel: "'$(params.branch)'.matches('^release/.*')"}], taskSpec: {steps: [{image: busybox, command: ['true']}]}}
    - {name: main, when: [{cel: "'$(params.branch)' in ['main', 'master']"}], taskSpec: {steps: [{image: busybox, command: ['true']}]}}
    - {name: many, when: [{cel: "int('$(params.count)') > 5 || '$(context.pipelineRun.name)' == 'x'"}], taskSpec: {steps: [{image: busybox, command: ['true']}]}}
