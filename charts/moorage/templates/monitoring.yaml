{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: moorage
  {{- include "moorage.monitored" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "moorage.controller" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- $alerts := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- if include "moorage.hasWatchdog" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: moorage-watchdog
  {{- include "moorage.monitored" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "moorage.watchdog" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- else }}
{{- /* The last group is the watchdog's. */}}
{{- $_ := set $alerts "groups" (initial $alerts.groups) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: moorage
  {{- include "moorage.monitored" . | nindent 2 }}
spec: {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: moorage-dashboard
  {{- include "moorage.monitored" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  moorage.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
