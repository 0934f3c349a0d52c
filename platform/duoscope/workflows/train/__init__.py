"""The jobs that make a network: `train` and `compare`."""
