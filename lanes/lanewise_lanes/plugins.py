"""What a plug-in imports. A lane in another Python gets this module as `lanewise.plugins`."""

from lanewise_lanes.agents.recipe import Recipe
from lanewise_lanes.batch.batch import Batch, warn_user
from lanewise_lanes.batch.choices import Choice
from lanewise_lanes.errors import InputError, suggest
from lanewise_lanes.loading.listing import Listing, Request
from lanewise_lanes.simulators.arrays import ArraySlice
from lanewise_lanes.simulators.custom import Slice

__all__ = [
    "ArraySlice",
    "Batch",
    "Choice",
    "InputError",
    "Listing",
    "Recipe",
    "Request",
    "Slice",
    "suggest",
    "warn_user",
]
