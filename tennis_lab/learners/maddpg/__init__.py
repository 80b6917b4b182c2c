"""What the lab adds to the helper module's MADDPG."""
