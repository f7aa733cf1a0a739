apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rehearsals.acme-solver.io
  labels:
    app.kubernetes.io/name: acme-solver
spec:
  group: acme-solver.io
  scope: Namespaced
  names:
    kind: Rehearsal
    listKind: RehearsalList
    plural: rehearsals
    singular: rehearsal
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Certificate, type: string, jsonPath: .spec.certificateName}
        - {name: Verdict, type: string, jsonPath: .status.verdict}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Renewal, type: string, jsonPath: .status.renewalTime}
        - {name: Finished, type: date, jsonPath: .status.finishedAt}
        - {name: Message, type: string, priority: 1, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: >-
            Asks acme-solver whether a Certificate will renew. It answers a made-up challenge for
            each name, checks it and cleans up. Nothing is ordered from the CA.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [certificateName]
              properties:
                certificateName:
                  description: A Certificate in this namespace. It cannot be changed.
                  type: string
                  maxLength: 253
                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                  x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: it cannot be changed; create another Rehearsal
                patience:
                  description: How long a fault that may pass must last to be the verdict. At most 30m.
                  type: string
                  default: 30s
                  maxLength: 32
                  pattern: ^([0-9]{1,4}[smh]){1,3}$
                  x-kubernetes-validations:
                    - rule: duration(self) <= duration('30m')
                      message: it must be at most 30m
                run:
                  description: Change it to rehearse again.
                  type: integer
                  format: int32
                  default: 0
            status:
              type: object
              properties:
                verdict: &verdict
                  description: Absent until there is one.
                  type: string
                  enum: [WillRenew, WillFail, NotTested]
                reason: &reason {type: string, description: A code from the troubleshooting page.}
                message: &message {type: string, description: The cause and the remedy.}
                run: {type: integer, description: The spec.run that the verdict is of.}
                finishedAt: {type: string, format: date-time}
                misses: {type: integer, description: How many runs in a row have not ended in WillRenew.}
                issuer: {type: string, description: The Certificate's issuer as KIND/NAME.}
                renewalTime: {type: string, format: date-time, description: The Certificate's.}
                notAfter: {type: string, format: date-time, description: The Certificate's.}
                names:
                  description: The finding for each name. The worst is the Rehearsal's.
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      type: {type: string, description: HTTP-01 or DNS-01; empty if no solver fits.}
                      verdict: *verdict
                      reason: *reason
                      message: *message
