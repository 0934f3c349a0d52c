"""Reading collections and images, splitting them, and caching what is derived from them."""
