"""Connects the services to the bus, state store and database of an embedded or cluster deployment."""
