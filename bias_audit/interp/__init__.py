"""Interpretability methods: tensors in, tensors out. Nothing here knows a spec."""
