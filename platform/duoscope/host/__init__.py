"""This machine and process: the workspace, output files, progress, logs, threads, signals and the environment."""
