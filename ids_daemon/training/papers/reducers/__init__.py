"""Row reducers, which choose the training rows that a classifier sees."""
