"""The controller's side of DNS-01: from an issuer's solver to the engine, with the journal."""
