"""Results for people: text, tables, the page and the live page."""
