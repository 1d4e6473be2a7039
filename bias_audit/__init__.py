"""Bias audits for causal language models, declared in YAML and run by pytest."""
