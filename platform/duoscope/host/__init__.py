"""This machine and process: the workspace folder, progress output, threads and the environment."""
