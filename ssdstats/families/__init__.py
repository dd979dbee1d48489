"""A file for each family of response. No code outside this package asks which one it has."""
