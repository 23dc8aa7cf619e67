# Tekton adds an init container for a working directory below /workspace, however the path comes about.
apiVersion: v1
kind: ConfigMap
metadata: {name: config-defaults}
data:
  default-container-resource-requirements: |
    working-dir-initializer: {requests: {cpu: 700m}}
    place-scripts: {limits: {memory: 300Mi}}
---
apiVersion: tekton.dev/v1beta1
kind: StepAction
metadata: {name: act}
spec:
  params: [{name: dir, default: /tmp}]
  image: busybox
  script: ls
  workingDir: $(params.dir)
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  workspaces: [{name: src, emptyDir: {}}]
  pipelineSpec:
    workspaces: [{name: src}]
    tasks:
    - {name: root, taskSpec: {steps: [{image: busybox, command: ['true'], workingDir: /workspace/}]}}
    - {name: propagated, taskSpec: {steps: [{image: busybox, command: ['true'], workingDir: $(workspaces.src.path)}]}}
    - name: mounted-elsewhere
      workspaces: [{name: src}]
      taskSpec:
        workspaces: [{name: src, mountPath: /src}]
        steps: [{image: busybox, command: ['true'], workingDir: $(workspaces.src.path)}]
    - name: step-mounts-elsewhere
      workspaces: [{name: src}]
      taskSpec:
        workspaces: [{name: src}]
        steps:
        - {image: busybox, command: ['true'], workingDir: $(workspaces.src.path), workspaces: [{name: src, mountPath: /src}]}
    - name: empty-param
      taskSpec:
        params: [{name: dir, default: ''}]
        steps: [{image: busybox, command: ['true'], workingDir: $(params.dir)}]
    - name: empty-script
      taskSpec:
        params: [{name: text, default: ''}]
        steps: [{image: busybox, command: ['true']}]
        sidecars: [{name: idle, image: busybox, script: $(params.text)}]
    - {name: template, taskSpec: {stepTemplate: {workingDir: build}, steps: [{image: busybox, command: ['true']}]}}
    - {name: action-default, taskSpec: {steps: [{name: a, ref: {name: act}}]}}
    - {name: action-param, taskSpec: {steps: [{name: a, ref: {name: act}, params: [{name: dir, value: out}]}]}}
