{{/*
Namespaced objects have the fixed name acme-solver. Two installs in one namespace would share a
leader Lease, so it is right that Helm refuses the second. Objects outside the release's namespace
carry that namespace in their name.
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
name: {{ .name | default "acme-solver" | quote }}
{{- if not .clusterScoped }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
{{- end }}
labels:
  {{- merge (include "acme-solver.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "acme-solver.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* A role bound to the controller, or to "account": in "namespace" if given, else cluster-wide. */}}
{{- define "acme-solver.grant" -}}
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
    name: {{ .account | default "acme-solver" }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
