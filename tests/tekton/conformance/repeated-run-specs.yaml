# Of two entries for one task the later wins, but their pod templates are merged.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  pipelineSpec:
    tasks: [{name: build, taskSpec: {steps: [{image: busybox, command: ['true']}]}}]
  taskRunSpecs:
  - {pipelineTaskName: build, podTemplate: {nodeSelector: {disk: ssd}}, computeResources: {requests: {cpu: 1}}}
  - {pipelineTaskName: build, computeResources: {requests: {memory: 1Gi}}}
