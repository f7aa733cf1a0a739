{{/* What the controller and the check Job share, so that the check sees what the controller will. */}}

{{- define "acme-solver.podMetadata" -}}
{{- $labels := merge (dict "app.kubernetes.io/component" .component) (include "acme-solver.labels" .root | fromYaml) .root.Values.podLabels (.root.Values.commonLabels | default dict) -}}
labels:
  {{- toYaml $labels | nindent 2 }}
annotations:
  {{- /* An annotation, since kustomize can rewrite an image name there but not inside a flag. */}}
  {{- merge (dict "acme-solver.io/solver-image" (include "acme-solver.image" .root)) .root.Values.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{- define "acme-solver.podSpec" -}}
serviceAccountName: {{ include "acme-solver.serviceAccountName" . | quote }}
{{- /* A Service's variables would be read as ACME_SOLVER_<FLAG>. */}}
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "dnsPolicy" "dnsConfig" "hostAliases" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
volumes:
  - name: tmp
    emptyDir:
      sizeLimit: 16Mi
  {{- with .Values.caBundle.configMap }}
  - name: ca-bundle
    configMap:
      name: {{ quote . }}
      items:
        - key: {{ quote $.Values.caBundle.key }}
          path: ca.crt
  {{- end }}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "acme-solver.flags" -}}
- --sources={{ join "," .Values.sources }}
{{- if eq (len (.Values.challengeTypes | default list)) 1 }}
- --challenge-types={{ first .Values.challengeTypes }}
{{- end }}
- --cluster-resource-namespace={{ .Values.clusterResourceNamespace }}
{{- range .Values.watchNamespaces }}
- --namespace={{ . }}
{{- end }}
{{- $template := deepCopy .Values.solverPodTemplate }}
{{- with .Values.imagePullSecrets }}
{{- $template = merge $template (dict "spec" (dict "imagePullSecrets" .)) }}
{{- end }}
{{- with $template }}
- {{ printf "--solver-pod-template=%s" (toJson .) | quote }}
{{- end }}
{{- if include "acme-solver.responderWays" . }}
- --http01-responder={{ dig "http01" "responder" "pod" $.Values.AsMap }}
- --http01-other-responders={{ include "acme-solver.ways" . }}
{{- with dig "http01" "standing" list $.Values.AsMap }}
- {{ printf "--http01-standing=%s" (toJson .) | quote }}
{{- end }}
{{- end }}
- --metrics-port={{ .Values.metrics.port }}
- --log-level={{ .Values.log.level }}
- --log-format={{ .Values.log.format }}
{{- if and (or .Values.rehearseOnly .Values.rehearseBefore) (not (has "cert-manager" .Values.sources)) }}
{{- fail "Rehearsals are of Certificates, so sources needs cert-manager." }}
{{- end }}
{{- if .Values.rehearseOnly }}
- --rehearse-only
{{- end }}
{{- with .Values.rehearseBefore }}
- --rehearse-before={{ . }}
{{- end }}
{{- if .Values.metrics.namespaceLabel }}
- --metrics-namespace-label
{{- end }}
{{- if .Values.drain }}
- --drain
{{- end }}
{{- with .Values.extraArgs }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "acme-solver.container" -}}
image: {{ include "acme-solver.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: ACME_SOLVER_LEASE_NAMESPACE
    valueFrom:
      fieldRef:
        fieldPath: metadata.namespace
  - name: ACME_SOLVER_SOLVER_IMAGE
    valueFrom:
      fieldRef:
        fieldPath: metadata.annotations['acme-solver.io/solver-image']
  {{- with .Values.proxy }}
  {{- with .http }}
  - name: HTTP_PROXY
    value: {{ quote . }}
  {{- end }}
  {{- with .https }}
  - name: HTTPS_PROXY
    value: {{ quote . }}
  {{- end }}
  {{- if or .http .https }}
  - name: NO_PROXY
    value: {{ list "$(KUBERNETES_SERVICE_HOST)" .noProxy | compact | join "," | quote }}
  {{- end }}
  {{- end }}
  {{- if .Values.caBundle.configMap }}
  {{- /* Python, the AWS SDK and the Google SDK each read their own variable. */}}
  {{- range list "SSL_CERT_FILE" "AWS_CA_BUNDLE" "REQUESTS_CA_BUNDLE" }}
  - name: {{ . }}
    value: /etc/acme-solver/trust/ca.crt
  {{- end }}
  {{- end }}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
volumeMounts:
  - name: tmp
    mountPath: /tmp
  {{- if .Values.caBundle.configMap }}
  - name: ca-bundle
    mountPath: /etc/acme-solver/trust
    readOnly: true
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
