"""YAML, environment files, units and certificates, read and edited as text."""
