{{- if dig "serviceAccount" "create" true .Values.AsMap }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "acme-solver.metadata" (dict "root" $ "name" (include "acme-solver.serviceAccountName" .)) | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
