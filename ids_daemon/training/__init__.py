"""Reading datasets, fitting a method to them, and measuring the result."""
