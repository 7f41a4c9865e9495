"""Histogate's database revisions."""
