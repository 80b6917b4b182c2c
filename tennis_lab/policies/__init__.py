"""Trained actors: our format, other people's checkpoints, mixing and export."""
