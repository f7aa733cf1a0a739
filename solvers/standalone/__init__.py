"""The server that answers challenges for certbot, lego and others, with no Kubernetes."""
