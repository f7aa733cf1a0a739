{{- $name := include "acme-solver.globalName" . }}
{{- $work := include "acme-solver.rules.work" . }}
{{- $cluster := include "acme-solver.rules.cluster" . }}
{{- $certManager := has "cert-manager" .Values.sources }}
{{- $secrets := include "acme-solver.secrets" . | fromJson }}

{{- include "acme-solver.grant" (dict "root" $ "name" (include "acme-solver.name" .) "namespace" .Release.Namespace "rules" (include "acme-solver.rules.own" .)) }}

{{- if .Values.watchNamespaces }}
{{- include "acme-solver.grant" (dict "root" $ "name" $name "rules" $cluster) }}
{{- range .Values.watchNamespaces }}
{{- include "acme-solver.grant" (dict "root" $ "name" $name "namespace" . "rules" $work) }}
{{- end }}
{{- if and $certManager (hasKey $secrets "*") }}
{{- include "acme-solver.grant" (dict "root" $ "name" (print $name ":cluster-issuers") "namespace" .Values.clusterResourceNamespace "rules" (include "acme-solver.rules.secrets" (get $secrets "*"))) }}
{{- end }}
{{- else }}
{{- include "acme-solver.grant" (dict "root" $ "name" $name "rules" (print $cluster $work)) }}
{{- end }}

{{- range $namespace, $names := omit $secrets "*" }}
{{- include "acme-solver.grant" (dict "root" $ "name" (print $name ":secrets") "namespace" $namespace "rules" (include "acme-solver.rules.secrets" $names)) }}
{{- end }}

{{- if and .Values.check.enabled $certManager }}
{{- include "acme-solver.grant" (dict "root" $ "name" (print $name ":check") "namespace" .Values.clusterResourceNamespace "rules" (include "acme-solver.rules.check" .)) }}
{{- end }}
