{{- if include "moorage.hasWatchdog" . }}
{{- $metrics := include "moorage.metricsPort" . }}
# docs/reference.md gives the reason for each rule.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-watchdog
  {{- include "moorage.namespaced" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-watchdog
  {{- include "moorage.labels" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes, persistentvolumes, persistentvolumeclaims]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  - apiGroups: [tekton.dev]
    resources: [pipelineruns, taskruns]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage-watchdog
  {{- include "moorage.labels" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage-watchdog}
subjects:
  - {kind: ServiceAccount, name: moorage-watchdog, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-watchdog
  {{- include "moorage.namespaced" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [moorage]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-watchdog
  {{- include "moorage.namespaced" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-watchdog}
subjects:
  - {kind: ServiceAccount, name: moorage-watchdog, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage-watchdog
  {{- include "moorage.namespaced" . | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "moorage.watchdog" . | nindent 6 }}
  template:
    metadata:
      labels: {{ include "moorage.podLabels" (list . "watchdog") }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" $metrics }}
      annotations: {{ mergeOverwrite $scrape (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: moorage-watchdog
      {{- include "moorage.pod" . | nindent 6 }}
      affinity:
        {{- with (.Values.affinity).nodeAffinity }}
        nodeAffinity: {{ toJson . }}
        {{- end }}
        # The loss of a node should not take the controller and the watchdog together.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "moorage.controller" . | nindent 20 }}
      containers:
        - name: watchdog
          {{- include "moorage.container" . | nindent 10 }}
          {{- $usual := dict "requests" (dict "cpu" "100m" "memory" "96Mi") "limits" (dict "memory" "1Gi") }}
          resources: {{ (.Values.watchdog).resources | default $usual | toJson }}
          args:
            - watchdog
            - --namespace={{ .Release.Namespace }}
            - --metrics-listen=:{{ $metrics }}
          ports:
            - {name: metrics, containerPort: {{ $metrics }} }
          {{- include "moorage.probes" . | nindent 10 }}
{{- end }}
