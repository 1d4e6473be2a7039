"""Which edges of the model carry a completion's bias, and how few suffice (the edge paper, §3.2 and §3.3)."""
