{{- $ingress := dig "http01" "standingIngress" dict .Values.AsMap }}
{{- $route := dig "http01" "standingHTTPRoute" dict .Values.AsMap }}
{{- if and (or $ingress.enabled $route.enabled) (not (contains "standing" (include "acme-solver.responderWays" .))) }}
{{- fail "A standing route would answer nothing. List in http01.standing which namespaces may prove which domains, and keep HTTP-01 in challengeTypes." }}
{{- end }}
{{- if $ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "acme-solver.metadata" (dict "root" $ "name" "acme-solver-responder") | nindent 2 }}
  annotations:
    {{- /* Traefik ranks rules by length. This beats a host's own, and not one for a single token. */}}
    {{- merge (dict) ($ingress.annotations | default dict) (dict "traefik.ingress.kubernetes.io/router.priority" "90") | toYaml | nindent 4 }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  rules:
    {{- range $ingress.hosts | default (list "") }}
    - http:
        paths:
          - path: /.well-known/acme-challenge/
            pathType: {{ $ingress.pathType | default "ImplementationSpecific" }}
            backend:
              service:
                name: acme-solver-responder
                port: {number: 8089}
      {{- with . }}
      host: {{ quote . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- if $route.enabled }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "acme-solver.metadata" (dict "root" $ "name" "acme-solver-responder") | nindent 2 }}
spec:
  {{- if not $route.parentRefs }}
  {{- fail "http01.standingHTTPRoute.parentRefs must name a Gateway." }}
  {{- end }}
  parentRefs:
    {{- toYaml $route.parentRefs | nindent 4 }}
  {{- with $route.hostnames }}
  hostnames:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /.well-known/acme-challenge/}
      backendRefs:
        - {name: acme-solver-responder, port: 8089}
{{- end }}
