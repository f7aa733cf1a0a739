{{- if .Values.check.enabled }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job cannot be edited, so each revision gets its own. */}}
  {{- include "acme-solver.metadata" (dict "root" $ "name" (printf "%s-check-%d" (include "acme-solver.name" .) .Release.Revision) "labels" (dict "app.kubernetes.io/component" "check")) | nindent 2 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  template:
    metadata:
      {{- include "acme-solver.podMetadata" (dict "root" $ "component" "check") | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- include "acme-solver.podSpec" . | nindent 6 }}
      containers:
        - name: check
          args:
            - check
            {{- if and .Values.drain .Release.IsUpgrade }}
            {{- /* A failed Job fails `helm upgrade --wait`, and a fault must not block a rollback. */}}
            - --exit-zero
            {{- end }}
            {{- include "acme-solver.flags" . | nindent 12 }}
          {{- include "acme-solver.container" . | nindent 10 }}
{{- end }}
