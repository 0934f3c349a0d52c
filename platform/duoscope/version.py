"""A cluster's nodes get the package without its metadata, so the version is kept here."""

VERSION = "0.4.0"
