"""What every route shares: access, limits, errors, media types and the OpenAPI document."""
