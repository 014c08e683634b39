"""Reading a model's files, and preparing their weights for the fast runners."""
