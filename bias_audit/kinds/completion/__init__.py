"""Which way a model completes a template for each term (the edge paper, §3.1 and Table 4)."""
