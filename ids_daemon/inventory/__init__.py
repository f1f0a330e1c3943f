"""What the network has shown: hosts, their names and services, and who uses which destination."""
