"""Shows results to people. Text from a target or a file is never treated as markup."""
