"""The engine, controller, standalone server and commands of acme-solver."""
