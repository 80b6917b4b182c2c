"""Record plain PyTorch once, and replay it fast. CONTRIBUTING.md says how."""
