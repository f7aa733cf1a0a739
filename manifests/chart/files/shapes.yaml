# What the controller may write under admissionPolicy.enabled: one policy for each resource, made of
# `common` and its own part. templates/admission.yaml adds the variables `images` and `home`.
common:
  variables:
    - name: creates
      expression: request.operation == 'CREATE'
    - name: updates
      expression: request.operation == 'UPDATE'
    - name: solverName
      expression: "'^(acme-solver-[0-9a-f]{20}$|cm-acme-http-solver-)'"
    - name: challengePath
      expression: "'^/[.]well-known/acme-challenge/[A-Za-z0-9_=-]+$'"
    # cert-manager's objects, and duplicates under any name, are known by their owner.
    - name: wasSolvers
      expression: >-
        oldObject.metadata.name.matches(variables.solverName) ||
        oldObject.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.apiVersion.matches('^(acme[.]cert-manager[.]io|acme-solver[.]io)/'))
  validations:
    - message: a solver object is named acme-solver-KEY or cm-acme-http-solver-*
      expression: "!variables.creates || object.metadata.name.matches(variables.solverName)"
    - message: only solver objects may be deleted
      expression: request.operation != 'DELETE' || variables.wasSolvers
    # Or it could first make an object its own, and then delete it.
    - message: owners and finalizers may not be changed
      expression: >-
        !variables.updates ||
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers

pods:
  validations:
    - &only-relabelled
      message: only a solver object may be changed, and not in its spec
      expression: "!variables.updates || variables.wasSolvers && object.spec == oldObject.spec"
    - message: a solver pod has one container, and no volume or token
      expression: >-
        !variables.creates ||
        size(object.spec.containers) == 1 && !has(object.spec.initContainers) &&
        !has(object.spec.volumes) && !has(object.spec.resourceClaims) &&
        !object.spec.?automountServiceAccountToken.orValue(true)
    - message: a solver pod runs the chart's image, or one in admissionPolicy.extraImages
      expression: "!variables.creates || object.spec.containers.all(c, c.image in variables.images)"
    - message: a solver pod only answers one token, with no command or environment of its own
      expression: >-
        !variables.creates || object.spec.containers.all(c,
          !has(c.command) && !has(c.env) && !has(c.envFrom) && !has(c.lifecycle) &&
          !has(c.livenessProbe) && !has(c.startupProbe) && !has(c.workingDir) &&
          (!has(c.readinessProbe) || has(c.readinessProbe.tcpSocket)) &&
          c.?args.orValue([]).join(' ').matches(
            '^(respond )?--listen-port=8089 --domain=[^ ]+ --token=[^ ]+ --key=[^ ]+$'))
    - message: a solver pod has no privilege and nothing of its node's
      expression: >-
        !variables.creates ||
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false) && !has(object.spec.nodeName) &&
        object.spec.containers.all(c,
          c.?ports.orValue([]).all(port, !has(port.hostPort)) &&
          !c.?securityContext.?privileged.orValue(false) &&
          !c.?securityContext.?allowPrivilegeEscalation.orValue(true) &&
          c.?securityContext.?readOnlyRootFilesystem.orValue(false) &&
          'ALL' in c.?securityContext.?capabilities.?drop.orValue([]) &&
          !has(c.securityContext.capabilities.add))

services:
  validations:
    - *only-relabelled
    - message: a solver Service is a ClusterIP or NodePort for port 8089, with no external address
      expression: >-
        !variables.creates ||
        object.spec.type in ['ClusterIP', 'NodePort'] && !has(object.spec.externalIPs) &&
        object.spec.?ports.orValue([]).map(each, each.port) == [8089]
    - message: a solver Service selects solver pods, or none
      expression: >-
        !variables.creates || !has(object.spec.selector) ||
        'acme.cert-manager.io/http01-solver' in object.spec.selector

ingresses:
  variables:
    - name: rules
      expression: object.spec.?rules.orValue([])
    - name: oldRules
      expression: "variables.creates ? [] : oldObject.spec.?rules.orValue([])"
    # The rules without their challenge paths, after and before.
    - name: others
      expression: >-
        [variables.rules, variables.oldRules].map(rules, rules
          .filter(rule, !has(rule.http) ||
            rule.http.paths.exists(p, !p.?path.orValue('').matches(variables.challengePath)))
          .map(rule, [dyn(rule.?host.orValue('')), dyn(rule.?http.?paths.orValue([])
            .filter(p, !p.?path.orValue('').matches(variables.challengePath)))]))
    - name: annotations
      expression: >-
        [object, oldObject].map(each, each.metadata.?annotations.orValue({}))
  validations:
    - message: only challenge paths may be added to an Ingress or taken from it
      expression: request.operation == 'DELETE' || variables.others[0] == variables.others[1]
    - message: a challenge path leads to port 8089 of a solver Service
      expression: >-
        request.operation == 'DELETE' || variables.rules.all(rule,
          rule.?http.?paths.orValue([]).all(p,
            !p.?path.orValue('').matches(variables.challengePath) ||
            p.backend.?service.?name.orValue('').matches(variables.solverName) &&
            p.backend.service.port.?number.orValue(0) == 8089 ||
            variables.oldRules.exists(old,
              old.?host == rule.?host && p in old.?http.?paths.orValue([]))))
    - message: a solver Ingress has no TLS and no default backend
      expression: "!variables.creates || !has(object.spec.tls) && !has(object.spec.defaultBackend)"
    - message: an edit leaves the rest of an Ingress as it is
      expression: >-
        !variables.updates ||
        object.spec.?tls == oldObject.spec.?tls &&
        object.spec.?defaultBackend == oldObject.spec.?defaultBackend &&
        object.spec.?ingressClassName == oldObject.spec.?ingressClassName &&
        (variables.wasSolvers || object.metadata.?labels == oldObject.metadata.?labels) &&
        variables.annotations.all(each, each.all(name, name == 'acme-solver.io/fence' ||
          variables.annotations[0][?name] == variables.annotations[1][?name]))

httproutes:
  validations:
    - *only-relabelled
    - message: a solver HTTPRoute leads only a challenge path to port 8089 of a solver Service
      expression: >-
        !variables.creates || object.spec.rules.all(rule,
          !has(rule.filters) && size(rule.?matches.orValue([])) == 1 &&
          rule.matches[0].path.type == 'Exact' &&
          rule.matches[0].path.value.matches(variables.challengePath) &&
          rule.?backendRefs.orValue([]).all(to,
            to.name.matches(variables.solverName) && to.?port.orValue(0) == 8089 &&
            to.?kind.orValue('Service') == 'Service' &&
            !('namespace' in dyn(to)) && !has(to.filters)))

endpointslices:
  validations:
    - message: only a solver object may be changed
      expression: "!variables.updates || variables.wasSolvers"
    - message: an EndpointSlice leads from a solver Service to port 8090 of the responder's pods
      expression: >-
        request.operation == 'DELETE' ||
        object.metadata.?labels[?'kubernetes.io/service-name'].orValue('')
          .startsWith('cm-acme-http-solver-shared-') &&
        object.ports.map(each, each.port) == [8090] &&
        object.endpoints.all(each, dyn(each.targetRef)['namespace'] == variables.home)
