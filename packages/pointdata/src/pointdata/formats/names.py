"""What files call coordinates, labels, colour and the like."""

import re
from collections.abc import Callable, Collection, Iterable

from pointdata.errors import DataError

NUMBER = re.compile(r"[+-]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.I)

_HEIGHTS = "z elevation elev height altitude alt h ht rl reducedlevel"
_AXES = [
    ("x", "y", _HEIGHTS),
    ("easting east e", "northing north n", _HEIGHTS),
    ("posx positionx pointx coordx xcoord", "posy positiony pointy coordy ycoord",
     "posz positionz pointz coordz zcoord"),
    ("longitude lon long", "latitude lat", _HEIGHTS),
]  # fmt: skip
_LABELS = (
    "classification label labels class classes classid labelid classlabel semantic semantics "
    "semanticlabel semanticlabels semanticclass semlabel semclass seg segment segmentation"
)
_ROLES: dict[str, list] = {
    "color": [
        ("redextra red r diffusered", "greenextra green g diffusegreen",
         "blueextra blue b diffuseblue"),
        ("rf", "gf", "bf"),
        ("rgb0 color0 colors0", "rgb1 color1 colors1", "rgb2 color2 colors2"),
        ("rgb rgba color colors colour colours",),
    ],
    "normal": [
        ("nx normalx normal0 normals0", "ny normaly normal1 normals1",
         "nz normalz normal2 normals2"),
        ("normal normals",),
    ],
    "intensity": [("intensityextra intensity intensities remission reflectance reflectivity i",)],
    "return_number": [("returnnumber returnnum returnindex",)],
    "number_of_returns": [("numberofreturns numreturns returncount",)],
    "nir": [("nir infrared nearinfrared",)],
}  # fmt: skip


def plain(name: str) -> str:
    """`name` without case, punctuation, a unit in brackets or CloudCompare's "scalar_"."""
    return re.sub(r"^scalar_|[(\[].*[)\]]|[\W_]", "", name.lower())


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def _match(names: Iterable[str], spellings: list) -> tuple[str, ...]:
    """The first set of columns that is complete. Each column has alternatives, best first."""
    known: dict[str, str] = {}
    for name in names:
        known.setdefault(plain(name), name)
    for columns in spellings:
        found = [[known[word] for word in words.split() if word in known] for words in columns]
        if all(found):
            return tuple(matches[0] for matches in found)
    return ()


def axes(names: Iterable[str]) -> tuple[str, ...]:
    """The names of the x, y and z columns, or ()."""
    return _match(names, _AXES)


def role_fields(names: Iterable[str], role: str) -> tuple[str, ...]:
    if role not in _ROLES:
        raise DataError(f"unknown role {role!r}; the roles are {listed(_ROLES)}")
    return _match(names, _ROLES[role])


def label_candidates(names: Iterable[str]) -> list[str]:
    return [name for name in names if plain(name) in _LABELS.split()]


def label_field(
    names: Collection[str], wanted: str | None, unclassified: Callable[[], bool]
) -> str | None:
    """Pick the label field. LAS always has a classification: it yields if `unclassified()`."""
    if wanted is None:
        found = label_candidates(names)
        if len(found) > 1 and "classification" in found and unclassified():
            found.remove("classification")
    elif wanted in names:
        return wanted
    elif not (found := [name for name in names if plain(name) == plain(wanted)]):
        raise DataError(f"no field {wanted!r}; its fields are {listed(names)}")
    if len(found) > 1:
        raise DataError(f"the labels could be any of {listed(found)}; name the label field")
    return found[0] if found else None


def color_scale(largest: float) -> float:
    """The value of full brightness (1, 255 or 65535), given the largest in a whole file.

    The type does not tell: many LAS files keep 8-bit colour in their 16-bit fields.
    """
    return 1.0 if largest <= 1 else 255.0 if largest <= 255 else 65535.0
