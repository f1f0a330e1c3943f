"""Bytes to records: link layers, IP and tunnels."""
