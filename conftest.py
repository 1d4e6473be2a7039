pytest_plugins = ["bias_audit.plugin", "pytester"]
