"""The distances and densities that costs are made of. Evaluating, fitting and reducing all use these."""
