"""The model file and compiled scoring."""
