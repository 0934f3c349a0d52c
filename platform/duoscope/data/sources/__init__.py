"""From a folder or a manifest to a collection."""
