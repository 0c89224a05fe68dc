"""Bringing what earlier releases stored to the present formats."""
