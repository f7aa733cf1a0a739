{{/*
The installed ways to answer HTTP-01, separated by commas. `helm upgrade --reuse-values` from a
release that had no http01 values brings none, hence each `dig`.
*/}}
{{- define "acme-solver.ways" -}}
{{- if contains "HTTP-01" (include "acme-solver.challengeTypes" .) }}
{{- $ways := append (dig "http01" "otherResponders" list .Values.AsMap) (dig "http01" "responder" "pod" .Values.AsMap) }}
{{- if dig "http01" "standing" list .Values.AsMap }}
{{- $ways = append $ways "standing" }}
{{- end }}
{{- $ways | uniq | sortAlpha | join "," }}
{{- end }}
{{- end }}

{{/* Those that need the responder. */}}
{{- define "acme-solver.responderWays" -}}
{{ without (include "acme-solver.ways" . | splitList ",") "pod" | join "," }}
{{- end }}

{{- define "acme-solver.responderSelector" -}}
app.kubernetes.io/name: acme-solver
app.kubernetes.io/component: responder
{{- end }}

{{/* The ConfigMaps that hold the live tokens. RBAC can name objects, but not select them. */}}
{{- define "acme-solver.tokenPages" -}}
["acme-solver-tokens-0", "acme-solver-tokens-1", "acme-solver-tokens-2", "acme-solver-tokens-3"]
{{- end }}

{{- define "acme-solver.rules.responder" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: {{ include "acme-solver.tokenPages" . }}
  verbs: [list, watch]
{{- end }}
