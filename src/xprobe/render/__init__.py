"""Results as people read them. Text from a target or a file is never markup."""
