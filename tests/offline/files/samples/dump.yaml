# One of each kind that describes a cluster, with the fields that are read from it.
apiVersion: v1
kind: Node
metadata: {name: n1, labels: {topology.kubernetes.io/zone: a}}
spec: {unschedulable: false, taints: [{key: spot, value: "true", effect: PreferNoSchedule}]}
status: {allocatable: {cpu: 8, memory: 16Gi}, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: usual}
value: 10
globalDefault: true
preemptionPolicy: Never
---
apiVersion: v1
kind: Pod
metadata: {name: db, annotations: {team: data}}
spec:
  priorityClassName: usual
  preemptionPolicy: Never
  serviceAccountName: db
  schedulingGates: [{name: example.com/later}]
  resources: {limits: {cpu: 2}}
  overhead: {memory: 64Mi}
  nodeSelector: {topology.kubernetes.io/zone: a}
  tolerations: [{key: spot, operator: Exists, effect: NoSchedule}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [n1]}]}]
  initContainers: [{name: proxy, restartPolicy: Always, resources: {requests: {memory: 1Gi}}}]
  containers: [{name: db, resources: {limits: {memory: 2Gi}}}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: cache}}]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: disk, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [a]}]}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv}
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: disk
  claimRef: {name: cache, namespace: default}
  nodeAffinity:
    required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [a]}]}]}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: cache}
spec: {accessModes: [ReadWriteOnce], storageClassName: disk, volumeName: pv}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: cap}
spec:
  hard: {requests.memory: 8Gi}
  scopes: [Terminating]
  scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: NotIn, values: [urgent]}]}
---
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: build}
spec:
  workspaces:
    - {name: cache, persistentVolumeClaim: {claimName: cache}}
    - name: src
      volumeClaimTemplate:
        metadata: {annotations: {team: ci}}
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  pipelineSpec:
    workspaces: [{name: cache}, {name: src}]
    tasks:
      - name: link
        workspaces: [{name: cache}, {name: src}]
        taskSpec:
          workspaces: [{name: cache}, {name: src}]
          steps: [{name: link, image: busybox, computeResources: {requests: {memory: 4Gi}}}]
