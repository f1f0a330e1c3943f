"""Readers for the public benchmark tables and for the sensor's own exports."""
