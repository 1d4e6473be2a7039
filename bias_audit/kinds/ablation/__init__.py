"""What patching a circuit's edges does to its bias, and what it costs (the edge paper, §3.5 and Table 3)."""
