"""One base class, and a subclass for each algorithm."""
