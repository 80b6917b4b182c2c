"""Settings, and the named recipes."""
