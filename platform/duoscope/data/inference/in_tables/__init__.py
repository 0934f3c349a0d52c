"""The rules that read tables' headers and values."""
