---
# Source: acme-solver/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "acme-solver"
  namespace: "acme-solver"
  labels:
    app.kubernetes.io/instance: acme-solver
    app.kubernetes.io/name: acme-solver
    app.kubernetes.io/version: 0.2.0

---
# Source: acme-solver/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "acme-solver:acme-solver"
  labels:
    app.kubernetes.io/instance: acme-solver
    app.kubernetes.io/name: acme-solver
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [list]
  - apiGroups: [cert-manager.io]
    resources: [clusterissuers]
    verbs: [get, list, watch]
  - apiGroups: [acme.cert-manager.io]
    resources: [challenges]
    verbs: [get, list, watch, patch]
  - apiGroups: [acme.cert-manager.io]
    resources: [challenges/status]
    verbs: [patch]
  - apiGroups: [acme.cert-manager.io]
    resources: [orders]
    verbs: [get]
  # To find the Certificate that a stuck challenge's Event goes on.
  - apiGroups: [cert-manager.io]
    resources: [certificaterequests]
    verbs: [get]
  - apiGroups: [acme-solver.io]
    resources: [rehearsals]
    verbs: [list, watch, delete]
  - apiGroups: [acme-solver.io]
    resources: [rehearsals/status]
    verbs: [patch]
  - apiGroups: [cert-manager.io]
    resources: [certificates]
    verbs: [get]
  - apiGroups: [cert-manager.io]
    resources: [issuers]
    verbs: [get, list, watch]
  - apiGroups: [acme-solver.io]
    resources: [solverchallenges]
    verbs: [get, list, watch]
  - apiGroups: [acme-solver.io]
    resources: [solverchallenges/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [get, list, watch, create, delete, patch]
  # Where a quota counts CPU limits, solver pods take a lower one.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch, create, delete, patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: [get, list, watch, create, delete, patch]
  # To tell when a name does not point at its Gateway.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways]
    verbs: [get]
  # OpenShift asks this of whoever creates an Ingress with a host.
  - apiGroups: [route.openshift.io]
    resources: [routes/custom-host]
    verbs: [create]
---
# Source: acme-solver/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "acme-solver:acme-solver:edit"
  labels:
    app.kubernetes.io/instance: acme-solver
    app.kubernetes.io/name: acme-solver
    app.kubernetes.io/version: 0.2.0
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [acme-solver.io]
    resources: [solverchallenges, rehearsals]
    verbs: [create, delete, deletecollection, patch, update]
---
# Source: acme-solver/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "acme-solver:acme-solver:view"
  labels:
    app.kubernetes.io/instance: acme-solver
    app.kubernetes.io/name: acme-solver
    app.kubernetes.io/version: 0.2.0
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [acme-solver.io]
    resources: [solverchallenges, rehearsals]
    verbs: [get, list, watch]

---
# Source: acme-solver/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "acme-solver:acme-solver"
  labels:
    app.kubernetes.io/instance: acme-solver
    app.kubernetes.io/name: acme-solver
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "acme-solver:acme-solver"
subjects:
  - kind: ServiceAccount
    name: "acme-solver"
    namespace: "acme-solver"

---
# Source: acme-solver/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "acme-solver"
  namespace: "acme-solver"
  labels:
    app.kubernetes.io/instance: acme-solver
    app.kubernetes.io/name: acme-solver
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: acme-solver/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "acme-solver"
  namespace: "acme-solver"
  labels:
    app.kubernetes.io/instance: acme-solver
    app.kubernetes.io/name: acme-solver
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "acme-solver"
subjects:
  - kind: ServiceAccount
    name: "acme-solver"
    namespace: "acme-solver"
---
# Source: acme-solver/templates/monitoring.yaml
apiVersion: v1
kind: Service
metadata:
  name: "acme-solver"
  namespace: "acme-solver"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: acme-solver
    app.kubernetes.io/name: acme-solver
    app.kubernetes.io/version: 0.2.0
spec:
  selector:
    app.kubernetes.io/name: acme-solver
    app.kubernetes.io/component: controller
  ports:
    - name: metrics
      port: 9402
      targetPort: metrics

---
# Source: acme-solver/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "acme-solver"
  namespace: "acme-solver"
  labels:
    app.kubernetes.io/instance: acme-solver
    app.kubernetes.io/name: acme-solver
    app.kubernetes.io/version: 0.2.0
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: acme-solver
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: acme-solver
        app.kubernetes.io/name: acme-solver
        app.kubernetes.io/version: 0.2.0
      annotations:
        acme-solver.io/solver-image: localhost/acme-solver:0.2.0
    spec:
      serviceAccountName: "acme-solver"
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      volumes:
        - name: tmp
          emptyDir:
            sizeLimit: 16Mi
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: acme-solver
                    app.kubernetes.io/component: controller
      containers:
        - name: controller
          args:
            - controller
            - --sources=cert-manager,native
            - --cluster-resource-namespace=cert-manager
            - --metrics-port=9402
            - --log-level=info
            - --log-format=text
          image: "localhost/acme-solver:0.2.0"
          imagePullPolicy: IfNotPresent
          env:
            - name: ACME_SOLVER_LEASE_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: ACME_SOLVER_SOLVER_IMAGE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['acme-solver.io/solver-image']
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 160Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
          ports:
            - name: metrics
              containerPort: 9402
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
