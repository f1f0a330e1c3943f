"""Training and evaluation on labelled captures, through the sensor's own engine."""
