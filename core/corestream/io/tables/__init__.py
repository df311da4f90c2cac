"""What all tables share, whatever their format: columns, their roles, and the path to checked items."""
