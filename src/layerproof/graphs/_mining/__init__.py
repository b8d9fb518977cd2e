"""From a model and graphs to candidate properties. Nothing here is trusted: it only proposes."""
