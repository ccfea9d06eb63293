"""Ways to divide scores into categories."""
