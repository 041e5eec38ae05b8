"""Private. Labels, features, and the checked batches that hold them."""
