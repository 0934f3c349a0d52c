"""Keeping patients' identities out of models, and remembering what is needed to erase them."""
