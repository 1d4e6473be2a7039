"""Specs in, results out: inputs, identity, cache, the one loaded model, and each audit's record."""
