{{/*
`helm upgrade --reuse-values` brings no defaults for values that the earlier chart lacked, so a
template reads those with `dig` or `default`.
*/}}
{{- define "acme-solver.name" -}}
{{ .Values.fullnameOverride | default .Values.nameOverride | default "acme-solver" }}
{{- end }}

{{- define "acme-solver.serviceAccountName" -}}
{{- $name := dig "serviceAccount" "name" "" .Values.AsMap }}
{{- if not (or $name (dig "serviceAccount" "create" true .Values.AsMap)) }}
{{- fail "With serviceAccount.create=false, set serviceAccount.name to an account that exists." }}
{{- end }}
{{- $name | default (include "acme-solver.name" .) }}
{{- end }}

{{/*
For objects outside the release's namespace. Two installs in one namespace would share a leader
Lease, so no override changes this name, and Helm refuses the second.
*/}}
{{- define "acme-solver.globalName" -}}
acme-solver:{{ .Release.Namespace }}
{{- end }}

{{- define "acme-solver.selector" -}}
app.kubernetes.io/name: acme-solver
app.kubernetes.io/component: controller
{{- end }}

{{- define "acme-solver.labels" -}}
app.kubernetes.io/name: acme-solver
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the root context as "root", and optionally a name, a namespace and more labels. */}}
{{- define "acme-solver.metadata" -}}
name: {{ .name | default (include "acme-solver.name" .root) | quote }}
{{- if not .clusterScoped }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
{{- end }}
labels:
  {{- merge (include "acme-solver.labels" .root | fromYaml) (.labels | default dict) (.root.Values.commonLabels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "acme-solver.challengeTypes" -}}
{{ .Values.challengeTypes | default (list "HTTP-01" "DNS-01") | join "," }}
{{- end }}

{{- define "acme-solver.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* A role bound to the controller, or to "account": in "namespace" if given, else cluster-wide. */}}
{{- define "acme-solver.grant" -}}
{{- if dig "rbac" "create" true .root.Values.AsMap }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := include "acme-solver.metadata" (dict "root" .root "name" .name "namespace" .namespace "clusterScoped" (empty .namespace)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- $metadata | nindent 2 }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ .account | default (include "acme-solver.serviceAccountName" .root) | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
{{- end }}

{{/* Takes "constraints", and the "selector" for those that have none, which would count no pod. */}}
{{- define "acme-solver.spread" -}}
topologySpreadConstraints:
  {{- range .constraints }}
  {{- $own := dict "labelSelector" (dict "matchLabels" (fromYaml $.selector)) }}
  {{- list (hasKey . "labelSelector" | ternary . (merge $own .)) | toYaml | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes "root" and a CRD's "name". Not empty if it exists and Helm would refuse to adopt it. */}}
{{- define "acme-solver.crdIsAnothers" -}}
{{- with (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" .name).metadata }}
{{- $owner := list (dig "labels" "app.kubernetes.io/managed-by" "" .) (dig "annotations" "meta.helm.sh/release-namespace" "" .) (dig "annotations" "meta.helm.sh/release-name" "" .) }}
{{- if not (deepEqual $owner (list "Helm" $.root.Release.Namespace $.root.Release.Name)) }}true{{ end }}
{{- end }}
{{- end }}
