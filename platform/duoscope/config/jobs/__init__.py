"""The settings of each kind of job."""
