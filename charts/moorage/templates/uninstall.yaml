{{- if dig "enabled" true (.Values.uninstallHook | default dict) }}
# Nothing else would lift the gates of pods that wait. The Job has the controller's account, which has these further
# rights only while the hook runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-uninstall
  {{- include "moorage.namespaced" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-weight: "-2"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
rules:
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [moorage]
    verbs: [patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [moorage]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-uninstall
  {{- include "moorage.namespaced" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-uninstall}
{{ include "moorage.subjects" . }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: moorage-uninstall
  {{- include "moorage.namespaced" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  # Within Helm's default timeout, so that a Job which could not start does not stop the controller much later.
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels: {{ include "moorage.podLabels" (list . "uninstall") }}
      # A mesh's sidecar would keep the Job from ending.
      {{- $alone := dict "sidecar.istio.io/inject" "false" "linkerd.io/inject" "disabled" }}
      annotations: {{ merge $alone (.Values.podAnnotations | default dict) | toJson }}
    spec:
      restartPolicy: Never
      serviceAccountName: moorage
      {{- include "moorage.pod" . | nindent 6 }}
      {{- /* A rule that keeps replicas apart could leave this pod no node. */}}
      {{- with (.Values.affinity).nodeAffinity }}
      affinity: {nodeAffinity: {{ toJson . }} }
      {{- end }}
      containers:
        - name: release
          {{- include "moorage.container" . | nindent 10 }}
          resources: {{ toJson .Values.resources }}
          args:
            - release
            - --stop-controller
            - --moorage-namespace={{ .Release.Namespace }}
            - --tekton-namespace={{ .Values.tektonNamespace }}
{{- end }}
