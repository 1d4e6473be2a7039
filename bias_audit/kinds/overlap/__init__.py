"""How far circuits, or sets of features, share their strongest parts (the edge paper, §3.4)."""
