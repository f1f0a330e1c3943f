"""The five papers' methods, one module each, and the scikit-learn estimators that they are built from."""
