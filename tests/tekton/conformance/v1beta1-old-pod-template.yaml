# A v1beta1 run with fields that v1 dropped, moved or renamed.
apiVersion: tekton.dev/v1beta1
kind: PipelineRun
metadata: {name: run}
spec:
  timeout: 5m
  podTemplate: {nodeSelector: {a: b}}
  pipelineSpec:
    tasks: [{name: a, taskSpec: {stepTemplate: {name: '', resources: {limits: {cpu: 2}}}, steps: [{name: s, image: busybox, command: ['true'], tty: true}], sidecars: [{name: helper, image: busybox, command: ['true']}]}}]
  taskRunSpecs: [{pipelineTaskName: a, sidecarOverrides: [{name: helper, resources: {limits: {memory: 1Gi}}}]}]
