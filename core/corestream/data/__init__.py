"""What a stream holds: weighted items, exact statistics, and the nodes made of them."""
