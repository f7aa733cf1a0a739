{{/* Needed in every namespace that has challenges. */}}
{{- define "acme-solver.rules.work" -}}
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
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [list]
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
{{ include "acme-solver.rules.secrets" . }}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
- apiGroups: [""]
  resources: [pods, services]
  verbs: [get, list, watch, create, delete, patch]
{{- if contains "shared" (include "acme-solver.responderWays" .) }}
# They lead from a Service in this namespace to the responder's pods.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch, create, patch]
{{- end }}
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [get, list, watch, create, delete, patch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes]
  verbs: [get, list, watch, create, delete, patch]
# Where a quota counts CPU limits, solver pods take a lower one.
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list]
# To tell when a name does not point at its Gateway.
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways]
  verbs: [get]
# OpenShift asks this of whoever creates an Ingress with a host.
- apiGroups: [route.openshift.io]
  resources: [routes/custom-host]
  verbs: [create]
{{- end }}

{{- define "acme-solver.rules.secrets" -}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
{{- end }}

{{/* Resources that have no namespace. */}}
{{- define "acme-solver.rules.cluster" -}}
- apiGroups: [networking.k8s.io]
  resources: [ingressclasses]
  verbs: [list]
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
{{- with .Values.webhookGroups }}
- apiGroups: {{ toJson . }}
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
