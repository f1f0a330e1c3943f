"""Capture sources and the decoder: bytes in, batches of packet records out."""
