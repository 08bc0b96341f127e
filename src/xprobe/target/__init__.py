"""A process and its images, read without touching either."""
