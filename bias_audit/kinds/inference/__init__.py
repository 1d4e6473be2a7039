"""Which group a model names when it is asked about a text, and how it errs (the race paper, §6.3)."""
