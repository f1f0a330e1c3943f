"""Detectors turn flow updates into findings. `registry.py` lists them."""
