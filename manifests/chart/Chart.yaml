apiVersion: v2
name: acme-solver
description: Solves ACME HTTP-01 and DNS-01 challenges for cert-manager or any other issuer controller
type: application
# `make manifests` copies these from pyproject.toml.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
keywords: [acme, cert-manager, http-01, dns-01]
