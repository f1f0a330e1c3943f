"""What users do, written once for every front end."""
