"""What `cells` knows of points."""
