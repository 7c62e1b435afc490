"""The HTTP API: who may ask, what each route does, and the server around them."""
