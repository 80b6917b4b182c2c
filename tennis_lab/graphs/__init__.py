"""Record plain PyTorch once, and replay it fast. docs/engine.md says how."""
