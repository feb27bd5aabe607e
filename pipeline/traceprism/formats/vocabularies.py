"""The vocabulary of a store, from the format that wrote it."""

from traceprism.model.vocabulary import Vocabulary
from traceprism.store.store import Store
lazy from traceprism.formats.otf2.vocabulary import ArchiveVocabulary
lazy from traceprism.formats.paraver.vocabulary import ExtraeVocabulary


def vocabulary_of(store: Store) -> Vocabulary:
    return ArchiveVocabulary(store) if store.manifest.format == "otf2" else ExtraeVocabulary(store)
