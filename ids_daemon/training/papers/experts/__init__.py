"""Classifiers, and the way to give each cluster its own."""
