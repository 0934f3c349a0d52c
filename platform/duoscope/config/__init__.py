"""Settings: how they are read and checked, search spaces, and the look-up of plug-ins by name."""
