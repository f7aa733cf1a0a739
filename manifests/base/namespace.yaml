apiVersion: v1
kind: Namespace
metadata:
  name: acme-solver
  labels:
    pod-security.kubernetes.io/enforce: restricted
