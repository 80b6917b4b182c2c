"""The numba twins of the learners, and the test of whether one may stand in."""
