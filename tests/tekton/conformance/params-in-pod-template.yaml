# A pod template sees the task's parameters and their defaults, in keys too, but not the pipeline's.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: boxed-small}
handler: kata
overhead: {podFixed: {cpu: 150m, memory: 96Mi}}
scheduling: {nodeSelector: {sandbox: 'yes'}}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: run}
spec:
  params: [{name: arch, value: amd64}, {name: zones, value: [a, b]}]
  pipelineSpec:
    params: [{name: arch}, {name: zones, type: array}]
    tasks:
    - name: build
      params:
      - {name: arch, value: arm64}
      - {name: zones, value: ['$(params.zones[*])', c]}
      - {name: where, value: {label: disk}}
      taskSpec:
        params:
        - {name: arch}
        - {name: zones, type: array}
        - {name: size, default: small}
        - {name: where, properties: {label: {}, kind: {}}, default: {label: x, kind: ssd}}
        steps: [{image: busybox, command: ['true']}]
  taskRunTemplate:
    podTemplate:
      runtimeClassName: boxed-$(params.size)
      nodeSelector:
        arch: $(params["arch"])
        zone: $(params.zones[1])
        $(params.where.label): $(params.where.kind)
      volumes: [{name: cache, persistentVolumeClaim: {claimName: cache-$(inputs.params.arch)}}]
