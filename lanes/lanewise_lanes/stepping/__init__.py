"""The one stepping path: slots, groups, attempts and what is measured of them."""
