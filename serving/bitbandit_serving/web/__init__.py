"""The HTTP server that both services are built on."""
