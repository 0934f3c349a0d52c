"""The embedded Ray runtime, and the adapters that run work on Ray."""
