"""Speed, memory and the gate itself. Run each from the repository root: python -m benchmarks.NAME"""
