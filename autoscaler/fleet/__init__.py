"""Fleet files: reading, checking and comparing them."""
