"""Whether suppressing a group's neurons corrects an error, and at what price (the race paper, §6.3)."""
