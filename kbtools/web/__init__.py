"""A read-only server with the routes and replies of ConceptNet's web API."""
