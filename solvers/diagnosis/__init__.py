"""Read-only views of a cluster for people: `status`, `explain` and `check`."""
