# The leader fills these two. They name no `data` and no `webhooks`, so an upgrade wipes nothing.
apiVersion: v1
kind: Secret
metadata:
  name: moorage-webhook
  {{- include "moorage.namespaced" . | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: moorage
  {{- include "moorage.labels" . | nindent 2 }}
  annotations:
    moorage.dev/namespace: {{ .Release.Namespace | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: moorage-webhook
  {{- include "moorage.namespaced" . | nindent 2 }}
spec:
  selector: {{- include "moorage.controller" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
