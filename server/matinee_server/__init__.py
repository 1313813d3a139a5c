"""The recommendation server. CONTRIBUTING.md shows its layers and the path of a request."""
