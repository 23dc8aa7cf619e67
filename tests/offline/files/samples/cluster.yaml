# One of each kind that is read, around a run that Tekton Triggers would make.
apiVersion: operator.tekton.dev/v1alpha1
kind: TektonConfig
metadata: {name: config}
spec:
  pipeline:
    coschedule: pipelineruns
    enable-kubernetes-sidecar: true
    default-pod-template: "nodeSelector: {pool: ci}"
    options: {configMaps: {config-defaults: {data: {default-timeout-minutes: "30"}}}}
---
apiVersion: v1
kind: Node
metadata: {name: ci-1, labels: {pool: ci, topology.kubernetes.io/zone: a}}
spec: {taints: [{key: spot, value: "true", effect: PreferNoSchedule}]}
status: {allocatable: {cpu: 8, memory: 16Gi}, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: disk, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: ebs.csi.aws.com
allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [a]}]}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: cache}
spec:
  accessModes: [ReadWriteOnce]
  claimRef: {name: cache, namespace: ci, uid: old}
  nodeAffinity:
    required: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [ci]}]}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: cache, namespace: ci}
spec: {accessModes: [ReadWriteOnce], volumeName: cache}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: normal}
value: 10
globalDefault: true
---
apiVersion: v1
kind: Pod
metadata: {name: proxy, namespace: ci}
spec:
  nodeSelector: {pool: ci}
  tolerations: [{key: spot, operator: Exists}]
  containers: [{name: proxy, resources: {limits: {memory: 1Gi}}}]
  volumes: [{name: cache, persistentVolumeClaim: {claimName: cache}}]
---
apiVersion: v1
kind: LimitRange
metadata: {name: defaults, namespace: ci}
spec: {limits: [{type: Container, defaultRequest: {memory: 64Mi}}]}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: cap, namespace: ci}
spec:
  hard: {requests.memory: 8Gi}
  scopeSelector: {matchExpressions: [{scopeName: Terminating, operator: Exists}]}
---
apiVersion: tekton.dev/v1beta1
kind: Pipeline
metadata: {name: build, namespace: ci}
spec:
  params: [{name: branch}, {name: release}]
  workspaces: [{name: src}, {name: cache}]
  tasks:
    - name: clone
      taskRef: {resolver: hub, params: [{name: name, value: git-clone}]}
      workspaces: [{name: output, workspace: src}]
    - name: publish
      runAfter: [clone]
      when: [{input: $(params.branch), operator: in, values: [main]}]
      workspaces: [{name: cache}]
      taskSpec:
        workspaces: [{name: cache}]
        results: [{name: digest}]
        steps: [{image: busybox, resources: {requests: {memory: 4Gi}}}]
    - name: sign
      params: [{name: digest, value: $(tasks.publish.results.digest)}]
      taskSpec: {params: [{name: digest}], steps: [{image: busybox}]}
    - name: announce
      when: [{input: $(params.release), operator: in, values: ["yes"]}]
      taskSpec: {steps: [{image: busybox}]}
---
apiVersion: triggers.tekton.dev/v1beta1
kind: TriggerTemplate
metadata: {name: on-push, namespace: ci}
spec:
  params: [{name: branch}, {name: release, default: "no"}, {name: size, default: 2Gi}]
  resourcetemplates:
    - apiVersion: tekton.dev/v1
      kind: PipelineRun
      metadata: {name: build-$(uid), annotations: {team: ci}}
      spec:
        pipelineRef: {name: build}
        params: [{name: branch, value: $(tt.params.branch)}, {name: release, value: $(tt.params.release)}]
        workspaces:
          - {name: cache, persistentVolumeClaim: {claimName: cache}}
          - name: src
            volumeClaimTemplate:
              spec: {accessModes: [ReadWriteOnce], storageClassName: disk, resources: {requests: {storage: $(tt.params.size)}}}
