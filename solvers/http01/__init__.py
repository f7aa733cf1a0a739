"""HTTP-01: the wanted objects, the plan to reach them, the self-check and the responder."""
