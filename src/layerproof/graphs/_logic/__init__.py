"""Formulas about a node or a graph: their text, and their truth on graphs."""
