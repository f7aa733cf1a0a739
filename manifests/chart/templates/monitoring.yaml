apiVersion: v1
kind: Service
metadata:
  {{- include "acme-solver.metadata" (dict "root" $ "labels" (include "acme-solver.selector" . | fromYaml)) | nindent 2 }}
spec:
  selector:
    {{- include "acme-solver.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.metrics.port }}
      targetPort: metrics
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "acme-solver.metadata" (dict "root" $ "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "acme-solver.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- range $field := list "relabelings" "metricRelabelings" }}
      {{- with get $.Values.serviceMonitor $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "acme-solver.metadata" (dict "root" $ "labels" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "acme-solver.metadata" (dict "root" $ "name" (print (include "acme-solver.name" .) "-dashboard") "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  acme-solver.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
