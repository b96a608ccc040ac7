"""The `afterward` command line: the only package that connects services to adapters."""
