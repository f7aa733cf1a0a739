{{/* Needed in every namespace that has challenges. */}}
{{- define "acme-solver.rules.work" -}}
{{- $ways := include "acme-solver.ways" . }}
{{- if has "cert-manager" .Values.sources }}
{{- if .Values.rehearseOnly }}
# A rehearsal gives way to a real challenge, so it must see them.
- apiGroups: [acme.cert-manager.io]
  resources: [challenges]
  verbs: [get, list, watch]
{{- else }}
- apiGroups: [acme.cert-manager.io]
  resources: [challenges]
  verbs: [get, list, watch, patch]
- apiGroups: [acme.cert-manager.io]
  resources: [challenges/status]
  verbs: [patch]
- apiGroups: [acme.cert-manager.io]
  resources: [orders]
  verbs: [get]
# To find the Certificate that a stuck challenge's Event goes on.
- apiGroups: [cert-manager.io]
  resources: [certificaterequests]
  verbs: [get]
{{- end }}
- apiGroups: [acme-solver.io]
  resources: [rehearsals]
  verbs: [list, watch, delete{{ if .Values.rehearseBefore }}, create, patch{{ end }}]
- apiGroups: [acme-solver.io]
  resources: [rehearsals/status]
  verbs: [patch]
- apiGroups: [cert-manager.io]
  resources: [certificates]
  verbs: [get{{ if .Values.rehearseBefore }}, list, watch{{ end }}]
- apiGroups: [cert-manager.io]
  resources: [issuers]
  verbs: [get, list, watch]
{{- if .Values.check.enabled }}
# The check finds out which namespaces use a ClusterIssuer.
- apiGroups: [cert-manager.io]
  resources: [certificates]
  verbs: [list]
{{- if contains "pod" $ways }}
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [list]
{{- end }}
{{- end }}
{{- end }}
{{- if has "native" .Values.sources }}
- apiGroups: [acme-solver.io]
  resources: [solverchallenges]
  verbs: [get, list, watch]
{{- if not .Values.rehearseOnly }}
- apiGroups: [acme-solver.io]
  resources: [solverchallenges/status]
  verbs: [patch]
{{- end }}
{{- end }}
{{- with get (include "acme-solver.secrets" . | fromJson) "*" }}
{{ include "acme-solver.rules.secrets" . }}
{{- end }}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- if contains "pod" $ways }}
- apiGroups: [""]
  resources: [pods, services]
  verbs: [get, list, watch, create, delete, patch]
# Where a quota counts CPU limits, solver pods take a lower one.
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list]
{{- else if contains "shared" $ways }}
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch, create, delete]
{{- end }}
{{- if contains "shared" $ways }}
# They lead from a Service in this namespace to the responder's pods.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch, create, patch]
{{- end }}
{{- if regexMatch "pod|shared" $ways }}
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [get, list, watch, create, delete, patch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes]
  verbs: [get, list, watch, create, delete, patch]
# To tell when a name does not point at its Gateway.
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways]
  verbs: [get]
# OpenShift asks this of whoever creates an Ingress with a host.
- apiGroups: [route.openshift.io]
  resources: [routes/custom-host]
  verbs: [create]
{{- else if $ways }}
# To name the route that wins over the standing one.
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [list]
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes]
  verbs: [list]
{{- end }}
{{- end }}

{{/* As JSON, the names of the Secrets that it may read, by namespace. Either may be "*". */}}
{{- define "acme-solver.secrets" -}}
{{- $listed := dig "rbac" "secrets" list .Values.AsMap }}
{{- if $listed }}
{{- else if contains "DNS-01" (include "acme-solver.challengeTypes" .) }}
{{- $listed = list "*/*" }}
{{- else if and (has "cert-manager" .Values.sources) (dig "rbac" "create" true .Values.AsMap) }}
{{- fail "For HTTP-01 alone it needs only ACME account keys. List each issuer's privateKeySecretRef in rbac.secrets as NAMESPACE/NAME, or give */* for every Secret." }}
{{- end }}
{{- $names := dict }}
{{- range $listed }}
{{- $_ := set $names (dir .) (append (get $names (dir .) | default list) (base .)) }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* Takes their names. */}}
{{- define "acme-solver.rules.secrets" -}}
- apiGroups: [""]
  resources: [secrets]
  {{- if not (has "*" .) }}
  resourceNames: {{ toJson . }}
  {{- end }}
  verbs: [get]
{{- end }}

{{/* Resources that have no namespace. */}}
{{- define "acme-solver.rules.cluster" -}}
{{- if regexMatch "pod|shared" (include "acme-solver.ways" .) }}
- apiGroups: [networking.k8s.io]
  resources: [ingressclasses]
  verbs: [list]
{{- end }}
{{- if .Values.check.enabled }}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
{{- end }}
{{- if has "cert-manager" .Values.sources }}
- apiGroups: [cert-manager.io]
  resources: [clusterissuers]
  verbs: [get, list, watch]
{{- end }}
{{- with .Values.watchNamespaces }}
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: {{ toJson . }}
  verbs: [get]
{{- end }}
{{- if and .Values.webhookGroups (contains "DNS-01" (include "acme-solver.challengeTypes" .)) }}
- apiGroups: {{ toJson .Values.webhookGroups }}
  resources: ["*"]
  verbs: [create]
{{- end }}
{{- end }}

{{/* The leader Lease, the journal, and reports of records left behind. */}}
{{- define "acme-solver.rules.own" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- if include "acme-solver.responderWays" . }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: {{ include "acme-solver.tokenPages" . }}
  verbs: [get, list, watch, patch]
# To find the responder's replicas.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- end }}
{{- if .Values.check.enabled }}
- apiGroups: [""]
  resources: [serviceaccounts]
  resourceNames: [{{ include "acme-solver.serviceAccountName" . | quote }}]
  verbs: [get]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
{{- end }}
{{- end }}

{{/* The check reads cert-manager's flags, configuration file and cloud identity. */}}
{{- define "acme-solver.rules.check" -}}
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list]
- apiGroups: [""]
  resources: [configmaps, serviceaccounts]
  verbs: [get]
{{- end }}
