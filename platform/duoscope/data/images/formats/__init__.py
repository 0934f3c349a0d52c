"""A reader for each family of image formats. Each is imported only on meeting its files, as some load slowly."""
