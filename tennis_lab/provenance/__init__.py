"""Which code is running: its fingerprint, what was edited or patched, and what is out of date."""
