"""How well a fixed linear head on the model does a language task (the edge paper, Table 3)."""
