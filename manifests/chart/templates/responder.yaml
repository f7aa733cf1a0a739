{{- if include "acme-solver.responderWays" . }}
{{- $selector := include "acme-solver.responderSelector" . }}
{{- $metadata := include "acme-solver.metadata" (dict "root" $ "name" "acme-solver-responder") }}
{{- $own := .Values.responder | default dict }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
{{- include "acme-solver.grant" (dict "root" $ "name" "acme-solver-responder" "account" "acme-solver-responder" "namespace" .Release.Namespace "rules" (include "acme-solver.rules.responder" .)) }}
{{- range include "acme-solver.tokenPages" . | fromJsonArray }}
---
# The controller fills it. With no `data` here, an upgrade leaves the live tokens alone.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "acme-solver.metadata" (dict "root" $ "name" .) | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
  {{- with dig "service" "annotations" dict $own }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ dig "service" "type" "ClusterIP" $own }}
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - name: http
      port: 8089
      targetPort: 8089
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  replicas: {{ dig "replicaCount" 2 $own }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge ($selector | fromYaml) (include "acme-solver.labels" . | fromYaml) (dig "podLabels" dict $own) (.Values.commonLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) (dig "podAnnotations" dict $own) (dict "sidecar.istio.io/inject" "false") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: acme-solver-responder
      # A Service's variables would be read as ACME_SOLVER_<FLAG>.
      enableServiceLinks: false
      # While it holds tokens, it answers for up to 45 s after SIGTERM.
      terminationGracePeriodSeconds: 50
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- $byNode := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
      {{- include "acme-solver.spread" (dict "constraints" ($own.topologySpreadConstraints | default (list $byNode)) "selector" $selector) | nindent 6 }}
      containers:
        - name: responder
          image: {{ include "acme-solver.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - responder
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
          ports:
            - {name: standing, containerPort: 8089}
            - {name: shared, containerPort: 8090}
          # The ports open once it knows every live token, which takes the API server.
          startupProbe:
            httpGet: {path: /healthz, port: standing}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /healthz, port: standing}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: standing}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- dig "resources" (dict "requests" (dict "cpu" "50m" "memory" "80Mi") "limits" (dict "memory" "160Mi")) $own | toYaml | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $selector | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: standing}, {port: shared}]
  egress:
    {{- toYaml .Values.networkPolicy.egress | nindent 4 }}
{{- end }}
{{- end }}
