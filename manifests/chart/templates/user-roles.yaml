{{- if dig "rbac" "create" true .Values.AsMap }}
{{- /* Whoever may view or edit a namespace may do the same with its SolverChallenges and Rehearsals. */}}
{{- $resources := list (has "native" .Values.sources | ternary "solverchallenges" "") (has "cert-manager" .Values.sources | ternary "rehearsals" "") | compact }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, delete, deletecollection, patch, update" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- $labels := dict (print "rbac.authorization.k8s.io/aggregate-to-" $role) "true" }}
  {{- include "acme-solver.metadata" (dict "root" $ "clusterScoped" true "name" (print (include "acme-solver.globalName" $) ":" $role) "labels" $labels) | nindent 2 }}
rules:
  - apiGroups: [acme-solver.io]
    resources: [{{ join ", " $resources }}]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
