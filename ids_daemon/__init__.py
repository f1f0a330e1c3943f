"""A network intrusion detector: packets in, a few explained alerts out."""
