"""The only package that knows kombu and oslo.messaging."""
