"""The controller's side of HTTP-01: carries out the plan, and runs the self-check."""
