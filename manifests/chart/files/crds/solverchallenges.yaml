apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: solverchallenges.acme-solver.io
  labels:
    app.kubernetes.io/name: acme-solver
spec:
  group: acme-solver.io
  scope: Namespaced
  names:
    kind: SolverChallenge
    listKind: SolverChallengeList
    plural: solverchallenges
    singular: solverchallenge
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Type, type: string, jsonPath: .spec.type}
        - {name: Domain, type: string, jsonPath: .spec.dnsName}
        - {name: Presented, type: string, jsonPath: '.status.conditions[?(@.type=="Presented")].status'}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: >-
            Asks acme-solver to publish the answer to one ACME challenge. Create it, wait for the
            Ready condition, tell the CA to validate, then delete it.
          type: object
          required: [spec]
          properties:
            apiVersion: &text {type: string}
            kind: *text
            metadata: {type: object}
            spec:
              description: The challenge and how to answer it. It cannot be changed.
              type: object
              required: [type, dnsName, token, key, solver]
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: spec cannot be changed; delete this SolverChallenge and create another
                - rule: "self.type == 'HTTP-01' ? has(self.solver.http01) : has(self.solver.dns01)"
                  message: type HTTP-01 needs solver.http01, and type DNS-01 needs solver.dns01
                - rule: self.type != 'HTTP-01' || self.key.startsWith(self.token + '.')
                  message: for HTTP-01, key is the key authorization, <token>.<account thumbprint>
                - rule: self.type != 'DNS-01' || self.key.matches('^[A-Za-z0-9_-]{43}$')
                  message: for DNS-01, key is the TXT value, the unpadded base64url SHA-256 of the key authorization
              properties:
                type:
                  description: The kind of ACME challenge.
                  type: string
                  enum: [HTTP-01, DNS-01]
                dnsName:
                  description: The name to prove, in ASCII and without "*.". HTTP-01 also takes an IP address.
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self.matches('^[A-Za-z0-9_:-]+([.][A-Za-z0-9_-]+)*$')
                      message: must be an IP address or a DNS name in ASCII (xn-- form), without "*." or a final dot
                token:
                  description: The token that the CA gave for this challenge.
                  type: string
                  maxLength: 255
                  pattern: ^[A-Za-z0-9_-]+$
                key:
                  description: What to publish. For HTTP-01 the key authorization, for DNS-01 the TXT value.
                  type: string
                  maxLength: 512
                  pattern: ^[A-Za-z0-9_.-]+$
                solver:
                  description: One entry of a cert-manager Issuer's solvers. Secrets are read from this namespace.
                  type: object
                  x-kubernetes-validations:
                    - rule: has(self.http01) != has(self.dns01)
                      message: set exactly one of http01 and dns01
                  properties:
                    selector:
                      description: Ignored. It is allowed so that an Issuer's solver can be copied whole.
                      type: object
                      properties:
                        dnsNames: &texts {type: array, items: {type: string}}
                        dnsZones: *texts
                        matchLabels: &textMap {type: object, additionalProperties: {type: string}}
                    waitInsteadOfSelfCheck:
                      description: Skip the self-check and turn Ready this long after presenting, such as 1m30s.
                      type: string
                      maxLength: 64
                      pattern: ^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$
                    http01:
                      description: Answer from a solver pod.
                      type: object
                      x-kubernetes-validations:
                        - rule: has(self.ingress) != has(self.gatewayHTTPRoute)
                          message: set exactly one of ingress and gatewayHTTPRoute
                      properties:
                        ingress:
                          description: Reach the pod through an Ingress.
                          type: object
                          x-kubernetes-validations:
                            - rule: "[has(self.class), has(self.ingressClassName), has(self.name)].filter(set, set).size() <= 1"
                              message: set at most one of class, ingressClassName and name
                          properties:
                            ingressClassName: {type: string, description: The IngressClass of the new Ingress.}
                            class: {type: string, description: The kubernetes.io/ingress.class annotation of the new Ingress.}
                            name: {type: string, description: Add a path to this Ingress instead of creating one.}
                            ingressTemplate:
                              description: Labels and annotations for the new Ingress.
                              type: object
                              properties:
                                metadata: &metadata
                                  type: object
                                  properties: {labels: *textMap, annotations: *textMap}
                            serviceType: &serviceType
                              description: Unset means NodePort, or ClusterIP where a quota forbids node ports.
                              type: string
                              enum: [NodePort, ClusterIP]
                            podTemplate: &podTemplate
                              description: Settings for the solver pod. Each means what it does in a Pod.
                              type: object
                              properties:
                                metadata: *metadata
                                spec:
                                  type: object
                                  properties:
                                    nodeSelector: *textMap
                                    priorityClassName: *text
                                    serviceAccountName: *text
                                    affinity:
                                      description: Its content is validated when the pod is created.
                                      type: object
                                      properties:
                                        nodeAffinity: &anyObject {type: object, x-kubernetes-preserve-unknown-fields: true}
                                        podAffinity: *anyObject
                                        podAntiAffinity: *anyObject
                                    tolerations:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          key: *text
                                          operator: *text
                                          value: *text
                                          effect: *text
                                          tolerationSeconds: &number {type: integer, format: int64}
                                    imagePullSecrets:
                                      type: array
                                      items: {type: object, properties: {name: *text}}
                                    resources:
                                      type: object
                                      properties:
                                        requests: &quantities
                                          type: object
                                          additionalProperties:
                                            x-kubernetes-int-or-string: true
                                            pattern: ^([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                        limits: *quantities
                                    securityContext:
                                      type: object
                                      properties:
                                        runAsNonRoot: {type: boolean}
                                        runAsUser: *number
                                        runAsGroup: *number
                                        fsGroup: *number
                                        fsGroupChangePolicy: *text
                                        supplementalGroups: {type: array, items: *number}
                                        seLinuxOptions:
                                          type: object
                                          properties: {user: *text, role: *text, type: *text, level: *text}
                                        seccompProfile:
                                          type: object
                                          required: [type]
                                          properties: {type: *text, localhostProfile: *text}
                                        sysctls:
                                          type: array
                                          items:
                                            type: object
                                            required: [name, value]
                                            properties: {name: *text, value: *text}
                        gatewayHTTPRoute:
                          description: Reach the pod through a Gateway API HTTPRoute.
                          type: object
                          required: [parentRefs]
                          properties:
                            labels: *textMap
                            serviceType: *serviceType
                            podTemplate: *podTemplate
                            parentRefs:
                              description: The Gateways that the route attaches to.
                              type: array
                              minItems: 1
                              maxItems: 32
                              items:
                                type: object
                                required: [name]
                                properties:
                                  group: *text
                                  kind: *text
                                  namespace: *text
                                  name: *text
                                  sectionName: *text
                                  port: {type: integer, minimum: 1, maximum: 65535}
                    dns01:
                      description: Answer with a TXT record, written through one provider.
                      type: object
                      x-kubernetes-validations:
                        - rule: >-
                            [has(self.acmeDNS), has(self.akamai), has(self.azureDNS), has(self.cloudDNS),
                            has(self.cloudflare), has(self.digitalocean), has(self.rfc2136),
                            has(self.route53), has(self.webhook)].exists_one(set, set)
                          message: set exactly one DNS provider
                      properties:
                        cnameStrategy:
                          description: Follow writes the record at the end of a CNAME chain.
                          type: string
                          enum: [None, Follow]
                        acmeDNS:
                          description: An acme-dns server.
                          type: object
                          required: [host, accountSecretRef]
                          properties:
                            host: *text
                            accountSecretRef: &secret
                              description: One key of a Secret in this namespace.
                              type: object
                              required: [name]
                              properties: {name: *text, key: *text}
                        akamai:
                          description: Akamai Edge DNS.
                          type: object
                          required: [serviceConsumerDomain, clientTokenSecretRef, clientSecretSecretRef, accessTokenSecretRef]
                          properties:
                            serviceConsumerDomain: *text
                            clientTokenSecretRef: *secret
                            clientSecretSecretRef: *secret
                            accessTokenSecretRef: *secret
                        azureDNS:
                          description: Azure DNS.
                          type: object
                          required: [subscriptionID, resourceGroupName]
                          properties:
                            subscriptionID: *text
                            resourceGroupName: *text
                            hostedZoneName: *text
                            tenantID: *text
                            clientID: *text
                            clientSecretSecretRef: *secret
                            environment:
                              type: string
                              enum: [AzurePublicCloud, AzureChinaCloud, AzureGermanCloud, AzureUSGovernmentCloud]
                            zoneType: {type: string, enum: [AzurePublicZone, AzurePrivateZone]}
                            managedIdentity:
                              type: object
                              properties: {clientID: *text, resourceID: *text, tenantID: *text}
                        cloudDNS:
                          description: Google Cloud DNS.
                          type: object
                          required: [project]
                          properties: {project: *text, hostedZoneName: *text, serviceAccountSecretRef: *secret}
                        cloudflare:
                          description: Cloudflare, with an API token, or with an email address and API key.
                          type: object
                          properties: {apiTokenSecretRef: *secret, email: *text, apiKeySecretRef: *secret}
                        digitalocean:
                          description: DigitalOcean.
                          type: object
                          required: [tokenSecretRef]
                          properties: {tokenSecretRef: *secret}
                        rfc2136:
                          description: A name server that takes dynamic updates.
                          type: object
                          required: [nameserver]
                          properties:
                            nameserver: *text
                            protocol: {type: string, enum: [UDP, TCP]}
                            tsigKeyName: *text
                            tsigAlgorithm: *text
                            tsigSecretSecretRef: *secret
                        route53:
                          description: Amazon Route 53.
                          type: object
                          properties:
                            region: *text
                            hostedZoneID: *text
                            role: *text
                            accessKeyID: *text
                            accessKeyIDSecretRef: *secret
                            secretAccessKeySecretRef: *secret
                            auth:
                              type: object
                              required: [kubernetes]
                              properties:
                                kubernetes:
                                  type: object
                                  required: [serviceAccountRef]
                                  properties:
                                    serviceAccountRef:
                                      type: object
                                      required: [name]
                                      properties: {name: *text, audiences: *texts}
                        webhook:
                          description: A plugin (groupName acme-solver.io) or a cert-manager webhook solver.
                          type: object
                          required: [groupName, solverName]
                          properties:
                            groupName: *text
                            solverName: *text
                            config: {x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                presentedAt:
                  description: When the answer was first published.
                  type: string
                  format: date-time
                conditions:
                  description: Presented means that the answer is published; Ready, that the CA may validate.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: *text
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, description: A reason code from the troubleshooting page.}
                      message: *text
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: *number
