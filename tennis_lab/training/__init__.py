"""The one training loop, its listeners and run folders."""
