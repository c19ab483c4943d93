"""From the ConceptNet dump to a SQL graph, and look-ups in it."""
