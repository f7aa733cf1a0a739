"""The Kubernetes controller."""
