"""Scoring and watching."""
