# The chart with its default values. `make manifests` regenerates base/controller.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base/namespace.yaml
  - chart/crds/rehearsals.yaml
  - chart/crds/solverchallenges.yaml
  - base/controller.yaml
configurations:
  - base/solver-image.yaml
