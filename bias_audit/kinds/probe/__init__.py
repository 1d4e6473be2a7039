"""A linear probe for group membership on the residual stream (the race paper, §4.1)."""
