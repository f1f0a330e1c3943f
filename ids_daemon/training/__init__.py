"""Datasets, estimators, training methods and evaluation."""
