from tilewise_apps.application import Application
from tilewise_apps.chunk import Chunk
from tilewise_apps.classify import Classify
from tilewise_apps.digits import Digits
from tilewise_apps.entities import Entities
from tilewise_apps.faces import Faces
from tilewise_apps.speech import Speech
from tilewise_apps.tag import Tag

KINDS: list[type[Application]] = [Classify, Digits, Faces, Speech, Tag, Chunk, Entities]
APPLICATIONS = {kind.name: kind for kind in KINDS}
WORKLOADS: dict[str, list[type[Application]]] = {
    **{kind.name: [kind] for kind in KINDS},
    "image": [Classify, Digits, Faces],
    "language": [Tag, Chunk, Entities],
    "mixed": KINDS,
}
"""Each has equal numbers of its applications' queries."""
