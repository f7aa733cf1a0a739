apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: acme-solver
  namespace: flux-system
spec:
  interval: 1h
  url: https://git.example.com/platform/acme-solver.git
  ref:
    branch: main
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: acme-solver
  namespace: flux-system
spec:
  interval: 10m
  dependsOn:
    - {name: cert-manager, namespace: cert-manager}
  releaseName: acme-solver
  targetNamespace: acme-solver
  storageNamespace: acme-solver
  chart:
    spec:
      chart: manifests/chart
      reconcileStrategy: Revision
      sourceRef: {kind: GitRepository, name: acme-solver}
  install:
    createNamespace: true
  values:
    image:
      repository: registry.example.com/acme-solver
