"""Projects of which we know only names: their packages, modules and Gymnasium ids."""
