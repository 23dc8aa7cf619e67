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
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "moorage.controller" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: moorage
      priorityClassName: {{ .Values.priorityClassName | default "moorage" | quote }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "moorage.controller" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: {{ .Values.image | default (printf "moorage:%s" .Chart.AppVersion) | quote }}
          args:
            - controller
            - --namespace={{ .Release.Namespace }}
            - --tekton-namespace={{ .Values.tektonNamespace }}
            - --listen=:9443
            - --metrics-listen=:8080
            {{- range $name, $value := .Values.controller }}
            {{- if not (kindIs "bool" $value) }}
            - {{ printf "--%s=%v" (kebabcase $name) $value | quote }}
            {{- else if $value }}
            - --{{ kebabcase $name }}
            {{- end }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 2
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
