"""The one place that chooses proxies, resolves servers' names and builds clients' TLS contexts.

It lies under `providers` since that is the lowest layer. It is not part of the plugin API.
"""
