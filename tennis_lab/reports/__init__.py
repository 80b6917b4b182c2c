"""What is said about a run or a study."""
