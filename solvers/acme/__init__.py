"""The signed ACME calls that a solver needs: read, accept and deactivate."""
