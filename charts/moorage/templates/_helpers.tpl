{{/* Names are fixed: a cluster has one Moorage, and the controller's rights are limited to these names. */}}
{{- define "moorage.labels" -}}
labels:
  {{- merge (dict "app.kubernetes.io/name" "moorage") (.Values.commonLabels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "moorage.namespaced" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "moorage.labels" . }}
{{- end }}

{{- define "moorage.controller" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/component: controller
{{- end }}

{{- define "moorage.watchdog" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/component: watchdog
{{- end }}

{{- define "moorage.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: moorage, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{- define "moorage.monitored" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- merge (dict) (.Values.monitoring.labels | default dict) (include "moorage.labels" . | fromYaml).labels | toYaml | nindent 2 }}
{{- end }}

{{/* `helm upgrade --reuse-values` brings none of a newer chart's defaults, so the templates have them too. */}}
{{- define "moorage.webhookPort" }}{{ (.Values.webhook).port | default 9443 | int }}{{ end }}
{{- define "moorage.metricsPort" }}{{ (.Values.metrics).port | default 8080 | int }}{{ end }}
{{- define "moorage.hasWatchdog" }}{{ if dig "enabled" true (.Values.watchdog | default dict) }}true{{ end }}{{ end }}

{{- define "moorage.image" -}}
{{- $image := .Values.image | default dict }}
{{- if kindIs "string" $image }}
{{- $image }}
{{- else if $image.digest }}
{{- $image.repository | default "moorage" }}{{ with $image.tag }}:{{ . }}{{ end }}@{{ $image.digest }}
{{- else }}
{{- $image.repository | default "moorage" }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end }}
{{- end }}

{{/* Takes the root and a component. The labels that selectors go by cannot be overridden. */}}
{{- define "moorage.podLabels" -}}
{{- $values := (first .).Values }}
{{- $own := dict "app.kubernetes.io/name" "moorage" "app.kubernetes.io/component" (last .) }}
{{- merge $own ($values.podLabels | default dict) ($values.commonLabels | default dict) | toJson }}
{{- end }}

{{/* What the pods of the controller, the watchdog and the uninstall hook have in common. */}}
{{- define "moorage.pod" -}}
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
{{- $secure := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
securityContext: {{ mergeOverwrite $secure (.Values.podSecurityContext | default dict) | toJson }}
volumes:
  - name: tmp
    emptyDir: {medium: Memory, sizeLimit: 16Mi}
{{- end }}

{{- define "moorage.container" -}}
image: {{ include "moorage.image" . | quote }}
{{- if kindIs "map" .Values.image }}
{{- with .Values.image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- end }}
{{- with .Values.extraEnv }}
env: {{ toJson . }}
{{- end }}
{{- $secure := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
securityContext: {{ mergeOverwrite $secure (.Values.securityContext | default dict) | toJson }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
{{- end }}

{{- define "moorage.probes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  periodSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  timeoutSeconds: 5
  periodSeconds: 2
{{- end }}
