"""Histogate's service: the queue, the database, the console and the commands."""
