# Installs Moorage with Argo CD. Change repoURL to your copy of this repository, and the image to the one you built.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: moorage
  namespace: argocd
  # Deleting the Application then uninstalls Moorage. From Argo CD 3.3, the chart's hook first frees the runs.
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/moorage.git
    targetRevision: HEAD
    path: charts/moorage
    helm:
      valuesObject:
        image:
          repository: registry.example.com/moorage
        # Beside Tekton's assistant, and only in the namespaces that you label.
        controller:
          takeOver: true
          namespaceSelector: moorage.dev/enabled=true
  destination:
    server: https://kubernetes.default.svc
    namespace: moorage-system
  # The chart ships these two objects empty, and Moorage's leader fills them.
  ignoreDifferences:
    - group: admissionregistration.k8s.io
      kind: MutatingWebhookConfiguration
      name: moorage
      jsonPointers: [/webhooks]
    - kind: Secret
      name: moorage-webhook
      jsonPointers: [/data]
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    # Never add Replace=true or Force=true, which would empty both objects.
    syncOptions: [CreateNamespace=true, RespectIgnoreDifferences=true]
    managedNamespaceMetadata:
      labels:
        pod-security.kubernetes.io/enforce: restricted
      # A scout must be able to go wherever its run can, so the cluster's default node selector must not apply.
      annotations:
        openshift.io/node-selector: ""
        scheduler.alpha.kubernetes.io/node-selector: ""
