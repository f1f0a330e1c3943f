"""Findings to incidents: suppression, correlation, counts, severity and explanation."""
