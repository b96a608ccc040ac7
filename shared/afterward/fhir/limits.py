"""Limits on input size, set well above what hospitals send."""

MAX_DOCUMENT_BYTES = 256 * 2**20
"""One `.json` file or request, after decompression."""

MAX_LINE_BYTES = 64 * 2**20
"""One line of NDJSON, which may hold a whole Bundle."""

MAX_ID_LENGTH = 512
"""FHIR allows 64 and Epic sends more. The database indexes ids, so they need a limit."""

MAX_BUNDLE_DEPTH = 8
"""Nesting depth of Bundles."""

MAX_TEXT_LENGTH = 600
"""Characters of any text in a fact. A reference with an id of `MAX_ID_LENGTH` fits."""

MAX_LIST_LENGTH = 500
"""Items of any list in a fact, and resources contained in one."""

MAX_LINKAGE_ITEMS = 100
"""A Linkage is stored once for each item, so its size is quadratic in this."""
