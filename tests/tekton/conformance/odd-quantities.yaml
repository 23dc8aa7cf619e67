# Fractions of a byte or of a thousandth are rounded at different places for a task and for a step.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  pipelineSpec:
    tasks:
    - {name: spread, taskSpec: {steps: [{image: busybox, command: ['true']}, {image: busybox, command: ['true']}, {image: busybox, command: ['true']}]}}
    - name: own
      taskSpec:
        steps:
        - {image: busybox, command: ['true'], computeResources: {requests: {cpu: '0.0001', memory: '1e3'}}}
        - {image: busybox, command: ['true'], computeResources: {requests: {cpu: 1500u, memory: 1.1Ki}, limits: {hugepages-2Mi: 4Mi}}}
        - {image: busybox, command: ['true'], computeResources: {requests: {cpu: 0}, limits: {cpu: 4}}}
  taskRunSpecs:
  - {pipelineTaskName: spread, computeResources: {requests: {cpu: 1, memory: 1.1Ki, ephemeral-storage: 1G}}}
