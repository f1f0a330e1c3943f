"""The decision trees that scikit-learn lacks: C4.5 and Forest PA."""
