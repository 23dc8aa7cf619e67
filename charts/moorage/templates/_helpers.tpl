{{/* Names are fixed: a cluster has one Moorage, and the controller's rights are limited to these names. */}}
{{- define "moorage.labels" -}}
labels:
  app.kubernetes.io/name: moorage
{{- end }}

{{- define "moorage.namespaced" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "moorage.labels" . }}
{{- end }}

{{- define "moorage.controller" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/component: controller
{{- end }}

{{- define "moorage.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: moorage, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{- define "moorage.monitored" -}}
{{ include "moorage.namespaced" . }}
{{- with .Values.monitoring.labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
