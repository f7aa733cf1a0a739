{{- if dig "admissionPolicy" "enabled" false .Values.AsMap }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail (printf "admissionPolicy.enabled needs Kubernetes 1.30 or later, and this cluster is %s." .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- $ways := include "acme-solver.ways" . }}
{{- $groups := dict }}
{{- if contains "pod" $ways }}
{{- $groups = dict "pods" "" }}
{{- end }}
{{- if regexMatch "pod|shared" $ways }}
{{- $groups = merge $groups (dict "services" "" "ingresses" "networking.k8s.io" "httproutes" "gateway.networking.k8s.io") }}
{{- end }}
{{- if contains "shared" $ways }}
{{- $groups = set $groups "endpointslices" "discovery.k8s.io" }}
{{- end }}
{{- $images := prepend (dig "admissionPolicy" "extraImages" list .Values.AsMap) (include "acme-solver.image" .) }}
{{- $shapes := .Files.Get "files/shapes.yaml" | fromYaml }}
{{- range $resource, $group := $groups }}
{{- $name := printf "acme-solver.%s.%s" $.Release.Namespace $resource }}
{{- $metadata := include "acme-solver.metadata" (dict "root" $ "clusterScoped" true "name" $name) }}
{{- $shape := get $shapes $resource }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [{{ quote $group }}]
        apiVersions: ["*"]
        resources: [{{ $resource }}]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ $.Release.Namespace }}:{{ include "acme-solver.serviceAccountName" $ }}"
  variables:
    - name: images
      expression: {{ toJson $images | quote }}
    - name: home
      expression: {{ toJson $.Release.Namespace | quote }}
    {{- concat $shapes.common.variables ($shape.variables | default list) | toYaml | nindent 4 }}
  validations:
    {{- concat $shapes.common.validations $shape.validations | toYaml | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: {{ dig "admissionPolicy" "validationActions" (list "Deny") $.Values.AsMap | toJson }}
{{- end }}
{{- end }}
