"""Files and named sets to plain tables. Nothing is exported here, so that `labels` loads without pandas."""
