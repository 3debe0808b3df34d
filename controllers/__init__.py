"""The operators that this project ships. Nothing here is a public Python interface."""
