"""Adapting a model to one network: learning its normal traffic, and comparing the result."""
