apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "acme-solver.metadata" (dict "root" $) | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels:
      {{- include "acme-solver.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "acme-solver.podMetadata" (dict "root" $ "component" "controller") | nindent 6 }}
    spec:
      {{- include "acme-solver.podSpec" . | nindent 6 }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "acme-solver.selector" . | nindent 20 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      {{- include "acme-solver.spread" (dict "constraints" . "selector" (include "acme-solver.selector" $)) | nindent 6 }}
      {{- end }}
      containers:
        - name: controller
          args:
            - controller
            {{- include "acme-solver.flags" . | nindent 12 }}
          {{- include "acme-solver.container" . | nindent 10 }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
