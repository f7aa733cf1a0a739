image:
  # No image is published: build one with `make image` and name it here. The default works only
  # for an image that was loaded onto the nodes. Solver pods run the same image.
  repository: localhost/acme-solver
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For example [{name: registry}]. Solver pods name the same Secrets, which must then exist in each
# namespace that has challenges.
imagePullSecrets: []

# Either renames the controller's objects in the release's namespace; fullnameOverride wins.
nameOverride: ""
fullnameOverride: ""

# For every object of the chart, and its pods. Solver pods get theirs from solverPodTemplate.
commonLabels: {}

rbac:
  # With false, the chart makes no role or binding.
  create: true
  # The only Secrets that the controller may read, as NAMESPACE/NAME, where either may be *. Empty
  # means every Secret of the watched namespaces if challengeTypes has DNS-01, else none. For example:
  #   [cert-manager/letsencrypt-account, "*/acme-account", shop/*]
  secrets: []

# ValidatingAdmissionPolicies that let the controller write only objects of the solver's own shape.
# They need Kubernetes 1.30.
admissionPolicy:
  enabled: false
  # [Warn, Audit] tries them out.
  validationActions: [Deny]
  # What solver pods may run beside `image`, written as admission sees it.
  extraImages: []

crds:
  # Install and upgrade the CRDs, unless another release or tool has made them. They always stay on
  # uninstall.
  enabled: true

# One replica works; the others stand by.
replicaCount: 1

# What to solve: cert-manager's Challenges, SolverChallenges (native), or both.
sources: [cert-manager, native]

# The chart grants only the rights that these need. For cert-manager's HTTP-01 alone, list the
# account keys in rbac.secrets.
challengeTypes: [HTTP-01, DNS-01]

# Empty means every namespace. With a list, rights are granted in those namespaces only.
watchNamespaces: []

# Where the Secrets of ClusterIssuers are: cert-manager's own namespace, unless you changed it.
clusterResourceNamespace: cert-manager

# The groupName of each cert-manager webhook solver that an Issuer uses.
webhookGroups: []

# Solve nothing and only rehearse renewals, so that cert-manager's own solver can stay on.
rehearseOnly: false

# Rehearse each Certificate this long before its renewal time, such as 14d or 36h. Empty means never.
rehearseBefore: ""

# Start no challenge and hand all work back, before a rollback or an uninstall.
drain: false

# Defaults for every solver pod, in the shape of an Issuer's podTemplate.
solverPodTemplate: {}

http01:
  # How HTTP-01 is answered: by a pod for each challenge, or by the responder, through a route for
  # each challenge (shared) or one that is always there (standing).
  responder: pod
  # Which others of those three an Issuer may choose with acme-solver.io/http01-responder. The chart
  # grants the rights for each.
  otherResponders: []
  # Who may prove what through the standing route. Empty means nobody. For example:
  #   - {domains: [shop.example.com, "*.shop.example.com"], namespaces: [shop]}
  standing: []
  # The chart can make the standing route. With no host, it is for every name.
  standingIngress:
    enabled: false
    className: ""
    hosts: []
    # ingress-nginx refuses the dot in the path under Prefix.
    pathType: ImplementationSpecific
    annotations: {}
  standingHTTPRoute:
    enabled: false
    parentRefs: []
    hostnames: []

# The responder runs only for `shared` and `standing`. It has the controller's image, pull secrets,
# podSecurityContext, nodeSelector, tolerations and priorityClassName.
responder:
  replicaCount: 2
  resources:
    requests:
      cpu: 50m
      memory: 80Mi
    limits:
      memory: 160Mi
  podLabels: {}
  podAnnotations: {}
  # Empty means: prefer a different node for each replica.
  topologySpreadConstraints: []
  service:
    type: ClusterIP
    annotations: {}

log:
  level: info
  format: text

# More flags for `acme-solver controller`, such as --dns01-recursive-nameservers=192.0.2.53:53.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

serviceAccount:
  # The controller's. With false, `name` must be that of an account that exists.
  create: true
  name: ""
  # Cloud workload identity goes here, such as eks.amazonaws.com/role-arn.
  annotations: {}

# The API server is always reached directly.
proxy:
  http: ""
  https: ""
  noProxy: ""

# A ConfigMap in the release's namespace with every root to trust, public ones included.
caBundle:
  configMap: ""
  key: ca.crt

# Run `acme-solver check` as a Job, with the controller's identity, at each install and upgrade.
check:
  enabled: false

metrics:
  # Also serves the health probes.
  port: 9402
  # Count challenges by their namespace too.
  namespaceLabel: false

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  relabelings: []
  metricRelabelings: []
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

podDisruptionBudget:
  enabled: false
  maxUnavailable: 1

networkPolicy:
  enabled: false
  # Peers that may read the metrics port. Empty means any.
  metricsFrom: []
  # Checks follow the names being validated, so the default allows every destination.
  egress: [{}]

resources:
  requests:
    cpu: 50m
    memory: 160Mi
  limits:
    memory: 512Mi

# The image's user is numeric and not root, so no runAsUser is needed and OpenShift can pick its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

podLabels: {}
podAnnotations: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# Empty means: prefer a different node for each replica.
affinity: {}
# One with no labelSelector gets the controller's.
topologySpreadConstraints: []
priorityClassName: ""
dnsPolicy: ""
dnsConfig: {}
hostAliases: []
