"""The providers that come with acme-solver. Each is imported only when it is used."""
