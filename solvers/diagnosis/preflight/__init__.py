"""`check`: whether each Issuer's solvers will work, found out without changing anything."""
