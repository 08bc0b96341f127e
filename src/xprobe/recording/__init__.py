"""Plans, arms, drains and stops collectors."""
