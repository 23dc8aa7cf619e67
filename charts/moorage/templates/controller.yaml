{{- $webhook := include "moorage.webhookPort" . }}
{{- $metrics := include "moorage.metricsPort" . }}
{{- if eq $webhook $metrics }}
{{- fail (printf "webhook.port and metrics.port are both %s. Change one." $webhook) }}
{{- else if and .Values.hostNetwork (has "10250" (list $webhook $metrics)) }}
{{- fail "With hostNetwork, port 10250 is the kubelet's. Choose another for webhook.port and metrics.port." }}
{{- end }}
{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: moorage
  {{- include "moorage.labels" . | nindent 2 }}
value: 1000000000
description: Keeps Moorage's controller from being preempted by the pods that it places.
---
{{- end }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: moorage-placeholder
  {{- include "moorage.labels" . | nindent 2 }}
value: 0
preemptionPolicy: Never
description: For Moorage's scouts and anchors, which must never preempt a pod.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage
  {{- include "moorage.namespaced" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "moorage.controller" . | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage
  {{- include "moorage.namespaced" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "moorage.controller" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    {{- if .Values.hostNetwork }}
    # A further replica would need a further node, since each takes its node's ports.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels: {{ include "moorage.podLabels" (list . "controller") }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" $metrics }}
      annotations: {{ mergeOverwrite $scrape (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: moorage
      {{- include "moorage.pod" . | nindent 6 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "moorage.controller" . | nindent 14 }}
      containers:
        - name: controller
          {{- include "moorage.container" . | nindent 10 }}
          resources: {{ toJson .Values.resources }}
          args:
            - controller
            - --namespace={{ .Release.Namespace }}
            - --tekton-namespace={{ .Values.tektonNamespace }}
            - --listen=:{{ $webhook }}
            - --metrics-listen=:{{ $metrics }}
            {{- range $name, $value := .Values.controller }}
            {{- if not (kindIs "bool" $value) }}
            - {{ printf "--%s=%v" (kebabcase $name) $value | quote }}
            {{- else if eq $name "sizes" }}
            {{- /* YAML reads a bare `off` as false. */}}
            - --sizes=off
            {{- else if $value }}
            - --{{ kebabcase $name }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ $webhook }} }
            - {name: metrics, containerPort: {{ $metrics }} }
          {{- include "moorage.probes" . | nindent 10 }}
          lifecycle:
            preStop:
              sleep: {seconds: 3}
