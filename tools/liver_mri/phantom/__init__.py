"""Synthetic abdominal MR studies with known lesions."""
