"""`recommend`: candidates, the search, the choice and the answer."""
