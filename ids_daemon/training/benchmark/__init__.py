"""Running methods under their papers' protocols and on official splits, and reporting the results."""
