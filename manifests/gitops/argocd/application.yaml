apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: acme-solver
  namespace: argocd
  annotations:
    # After cert-manager's Application, and before those that hold Certificates.
    argocd.argoproj.io/sync-wave: "1"
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/acme-solver.git
    targetRevision: main
    path: manifests/chart
    helm:
      releaseName: acme-solver
      valuesObject:
        image:
          repository: registry.example.com/acme-solver
  destination:
    server: https://kubernetes.default.svc
    namespace: acme-solver
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
    managedNamespaceMetadata:
      labels:
        pod-security.kubernetes.io/enforce: restricted
