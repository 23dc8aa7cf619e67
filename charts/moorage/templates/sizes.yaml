# A template, and not in crds/, so that an upgrade applies it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pipelinehistories.moorage.dev
  {{- include "moorage.labels" . | nindent 2 }}
spec:
  group: moorage.dev
  scope: Namespaced
  names: {kind: PipelineHistory, plural: pipelinehistories, singular: pipelinehistory}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: What Moorage has learned of a pipeline's tasks. Read it with `moorage sizes`.
          properties:
            pipeline: {type: string}
            source: {type: string}
            lastRun: {type: string}
            sizes: {type: object, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-map-type: atomic}
            tasks: {type: object, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-map-type: atomic}
      additionalPrinterColumns:
        - {name: Pipeline, type: string, jsonPath: .pipeline}
        - {name: Source, type: string, jsonPath: .source}
        - {name: Last run, type: string, jsonPath: .lastRun}
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" (list "delete") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-{{ $role }}
  {{- $labels := (include "moorage.labels" $ | fromYaml).labels }}
  labels: {{ set $labels (print "rbac.authorization.k8s.io/aggregate-to-" $role) "true" | toJson }}
rules:
  - apiGroups: [moorage.dev]
    resources: [pipelinehistories]
    verbs: {{ toJson $verbs }}
{{- end }}
