"""The training methods (the default one and the five papers'), and their scikit-learn estimators."""
