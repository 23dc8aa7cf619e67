# A parent chart may use the value `enabled` as its condition. This chart does not read it.

# The image that you built from Moorage's Dockerfile. None is published. One string, REPOSITORY:TAG, works too.
image:
  repository: moorage
  # By default the chart's appVersion.
  tag: ""
  # Such as sha256:0123... With a digest, the tag has no default.
  digest: ""
  pullPolicy: ""
# Names of Secrets in the release's namespace.
imagePullSecrets: []
# One leads, and all serve the webhook.
replicas: 2
# For the controller's pods. By default the chart brings a class of its own, so that no task preempts them.
priorityClassName: ""
# Where Tekton keeps its settings. On OpenShift, openshift-pipelines.
tektonNamespace: tekton-pipelines

# Flags of `moorage controller`, in camel case: idleHold is --idle-hold. What is not set has the controller's default.
# Without namespaceSelector, Moorage has every namespace.
controller: {}
#  takeOver: true
#  namespaceSelector: moorage.dev/enabled=true
#  idleHold: 10m
#  sizes: observe
# More arguments for `moorage controller`, and variables in the form of a container's `env`.
extraArgs: []
extraEnv: []

# The control plane must reach this port of the pods. On private GKE, use 10250.
webhook:
  port: 9443
metrics:
  port: 8080
# For a control plane that cannot reach pods, as on EKS with an overlay network. The namespace must then allow
# privileged Pod Security, and both ports must be free on the nodes.
hostNetwork: false

# Frees the runs in flight when no controller has led for a while. With monitoring.enabled, it has alerts too.
watchdog:
  enabled: true
  # The limit is for a release, which reads all pods.
  resources:
    requests: {cpu: 100m, memory: 96Mi}
    limits: {memory: 1Gi}

# Before `helm uninstall` deletes anything, a Job stops the controller and frees the runs in flight.
uninstallHook:
  enabled: true

# On every object of the chart, and on its pods. They change no selector.
commonLabels: {}
# On the pods of the controller, the watchdog and the uninstall hook.
podLabels: {}
podAnnotations: {}
# The controller's.
serviceAccount:
  annotations: {}
# Merged over settings that pass restricted Pod Security.
podSecurityContext: {}
securityContext: {}

# A limit on CPU would throttle the webhook, which the API server waits for.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 1Gi}
# The watchdog and the uninstall hook get these too, except pod affinity and anti-affinity.
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}

monitoring:
  # PodMonitors and a PrometheusRule, for the Prometheus Operator.
  enabled: false
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # Added to those objects, for whatever selects them.
  labels: {}
