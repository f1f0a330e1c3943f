"""Clusterers, and the searches that start them."""
