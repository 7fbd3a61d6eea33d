"""`raytrain.report`: one HTML page that needs nothing beside it, and no network."""
