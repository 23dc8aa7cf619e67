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
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: moorage
  {{- include "moorage.monitored" . | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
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
