"""The rules that read folders' and files' names."""
