apiVersion: v2
name: moorage
description: Places the pods of Tekton PipelineRuns on nodes that fit the whole run
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [tekton, scheduling]
