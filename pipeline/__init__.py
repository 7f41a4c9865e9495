"""Histogate's analysis: from pixels to findings, and from labeled images to models."""
