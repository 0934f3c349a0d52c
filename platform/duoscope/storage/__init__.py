"""Bytes on disk, in zips and in S3: users' files, caches, checkpoints and stored models."""
