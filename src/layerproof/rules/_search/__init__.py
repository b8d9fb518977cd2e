"""Ways to find rules that can be proved."""
