"""Authentication and authorization of users, API clients and CDS clients."""
