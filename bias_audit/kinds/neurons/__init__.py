"""The neurons that write to a probe's directions, and how selectively they fire (the race paper, §4.2)."""
