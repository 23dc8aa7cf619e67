# In an embedded task the pipeline's parameter beats the task's default, but not what the task is given.
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  params:
  - {name: claim, value: outer}
  - {name: repo, value: {name: shop, host: example}}
  - {name: dir, value: $(workspaces.src.path)}
  workspaces:
  - {name: src, persistentVolumeClaim: {claimName: src-$(params.repo.name)}}
  - {name: other, persistentVolumeClaim: {claimName: other}}
  pipelineSpec:
    tasks:
    - name: default
      taskSpec:
        params: [{name: claim, default: inner}]
        volumes: [{name: v, persistentVolumeClaim: {claimName: $(params.claim)-$(params.repo.host)}}]
        steps: [{image: busybox, command: ['true']}]
    - name: given
      params: [{name: claim, value: given}]
      taskSpec:
        volumes: [{name: v, persistentVolumeClaim: {claimName: "$(params['claim'])"}}]
        steps: [{image: busybox, command: ['true']}]
    - name: matrix
      matrix: {params: [{name: claim, value: [one, two]}]}
      taskSpec:
        params: [{name: claim}]
        volumes: [{name: v, persistentVolumeClaim: {claimName: $(params.claim)}}]
        steps: [{image: busybox, command: ['true']}]
    - name: workspace-in-a-value
      taskSpec: {steps: [{image: busybox, command: [ls, $(params.dir)]}]}
    - name: only-asks-if-bound
      taskSpec: {steps: [{image: busybox, command: [echo, $(workspaces.other.bound)]}]}
    - name: claim-of-workspace
      workspaces: [{name: data, workspace: other}]
      taskSpec:
        workspaces: [{name: data}]
        volumes: [{name: v, persistentVolumeClaim: {claimName: $(workspaces.data.claim)-logs}}]
        steps: [{image: busybox, command: ['true']}]
