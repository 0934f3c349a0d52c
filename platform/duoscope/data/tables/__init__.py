"""From a CSV, xlsx, JSON, Parquet or XML file to columns of text."""
