"""Kubernetes access: API calls, a watch cache and a work queue."""
