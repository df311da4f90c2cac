"""What `cells` knows of line-sets, point-sets and incomplete points."""
