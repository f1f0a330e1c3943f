"""The bounded flow table and the host windows, on packet time."""
