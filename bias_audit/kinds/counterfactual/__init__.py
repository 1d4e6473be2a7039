"""Whether a case gets the same answer when only the group is changed."""
