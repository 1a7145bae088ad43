"""Experience, in the forms that learning needs."""
