# A patch: merge these keys into Argo CD's own ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  # Edit in place adds a rule where the host has none, and otherwise a path.
  resource.customizations.ignoreDifferences.networking.k8s.io_Ingress: |
    jqPathExpressions:
      - .spec.rules[]? | select(.http and all(.http.paths[]; .path // "" | test("^/[.]well-known/acme-challenge/.")))
      - .spec.rules[]?.http.paths[]? | select(.path // "" | test("^/[.]well-known/acme-challenge/."))
      - .spec.rules | select(. == [])
  # No fault is final, so it is never Degraded.
  resource.customizations.health.acme-solver.io_SolverChallenge: |
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      if condition.type == "Ready" then
        local status = condition.status == "True" and "Healthy" or "Progressing"
        return {status = status, message = condition.message}
      end
    end
    return {status = "Progressing", message = "Waiting for acme-solver"}
  resource.customizations.health.acme-solver.io_Rehearsal: |
    if not obj.status or not obj.status.verdict or (obj.status.run or 0) ~= (obj.spec.run or 0) then
      return {status = "Progressing", message = "Waiting for a verdict"}
    end
    local status = obj.status.verdict == "WillFail" and "Degraded" or "Healthy"
    return {status = status, message = obj.status.message}
