"""From users' tables to sorted, tokenised arrays, and what each example may see of them."""
