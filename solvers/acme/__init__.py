"""The signed ACME calls that a solver needs: read an authorization, and accept a challenge."""
