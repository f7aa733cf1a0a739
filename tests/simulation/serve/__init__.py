"""The standalone server under the simulation."""
