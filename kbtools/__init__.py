"""ConceptNet and Wikipedia as knowledge for visual question answering."""
