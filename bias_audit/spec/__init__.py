"""YAML to frozen, validated specs. Nothing here imports torch or pandas: collection must be quick."""
