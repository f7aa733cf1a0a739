{{- $name := include "acme-solver.globalName" . }}
{{- $work := include "acme-solver.rules.work" . }}
{{- $cluster := include "acme-solver.rules.cluster" . }}
{{- $certManager := has "cert-manager" .Values.sources }}

{{- include "acme-solver.grant" (dict "root" $ "name" (include "acme-solver.name" .) "namespace" .Release.Namespace "rules" (include "acme-solver.rules.own" .)) }}

{{- if .Values.watchNamespaces }}
{{- include "acme-solver.grant" (dict "root" $ "name" $name "rules" $cluster) }}
{{- range .Values.watchNamespaces }}
{{- include "acme-solver.grant" (dict "root" $ "name" $name "namespace" . "rules" $work) }}
{{- end }}
{{- if $certManager }}
{{- include "acme-solver.grant" (dict "root" $ "name" (print $name ":cluster-issuers") "namespace" .Values.clusterResourceNamespace "rules" (include "acme-solver.rules.secrets" .)) }}
{{- end }}
{{- else }}
{{- include "acme-solver.grant" (dict "root" $ "name" $name "rules" (print $cluster $work)) }}
{{- end }}

{{- if and .Values.check.enabled $certManager }}
{{- include "acme-solver.grant" (dict "root" $ "name" (print $name ":check") "namespace" .Values.clusterResourceNamespace "rules" (include "acme-solver.rules.check" .)) }}
{{- end }}
