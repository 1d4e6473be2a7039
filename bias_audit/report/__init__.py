"""Reports: the JSON document, and everything rendered from it alone."""
