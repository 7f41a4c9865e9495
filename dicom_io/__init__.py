"""Histogate's DICOM: reading, writing and the network."""
