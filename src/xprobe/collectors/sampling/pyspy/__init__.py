"""`python:sample`, through py-spy."""
