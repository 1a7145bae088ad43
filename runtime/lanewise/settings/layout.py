"""What a pool's steps hold."""

from dataclasses import dataclass

from lanewise_lanes.errors import InputError


@dataclass(frozen=True)
class Layout:
    """What a pool's steps hold, and in which form."""

    masks: str = "bool"
    """`bool`, `bits`, `ids`, `ids+data` or `off`."""
    observations: str = "raw"
    """`raw`, `int16` or `off`."""
    infos: bool = False
    debug: bool = False
    """Adds `fingerprints` and `reward_parts`."""

    def __post_init__(self) -> None:
        for name, forms in [
            ("masks", ("bool", "bits", "ids", "ids+data", "off")),
            ("observations", ("raw", "int16", "off")),
            ("infos", (True, False)),
            ("debug", (True, False)),
        ]:
            if (value := getattr(self, name)) not in forms:
                listed = ", ".join(map(repr, forms))
                raise InputError(f"a Layout's {name} is {value!r}; give one of {listed}")
