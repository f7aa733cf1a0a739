{{- /*
Helm never upgrades what is in crds/, so .helmignore hides that folder and these are templates.
Helm refuses a whole release over an object that it does not own, so such a CRD is left out.
*/}}
{{- if dig "crds" "enabled" true .Values.AsMap }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if not (include "acme-solver.crdIsAnothers" (dict "root" $ "name" $crd.metadata.name)) }}
{{- $metadata := include "acme-solver.metadata" (dict "root" $ "clusterScoped" true "name" $crd.metadata.name) | fromYaml }}
{{- /* Deleting a CRD deletes every object of its kind. */}}
{{- $_ := set $metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ set $crd "metadata" $metadata | toYaml }}
{{- end }}
{{- end }}
{{- end }}
