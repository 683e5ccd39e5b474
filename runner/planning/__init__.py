"""From a request to validated run specifications."""
