"""YAML to validated specs. A spec imports what it builds only when it builds it, so `check` is quick."""
