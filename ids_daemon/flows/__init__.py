"""The bounded flow table, on packet time. It yields flow updates."""
