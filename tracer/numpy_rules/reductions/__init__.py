"""Functions that combine the elements along axes."""
